// Numbers, durations and times as text. Times are epoch milliseconds.

const UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1], ["ms", 0.001]];
const MOST_COUNTED = 100_000;

export const count = (number) => number.toLocaleString("en", { maximumFractionDigits: number < 10 ? 2 : 0 });
export const counted = (rows) => count(rows) + (rows >= MOST_COUNTED ? "+" : "");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

/** Never 0% for some, nor 100% for less than all. */
export function percent(part, whole) {
  const share = (100 * part) / whole;
  if (share > 0 && share < 0.01) return "<0.01%";
  if (share > 99.99 && share < 100) return ">99.99%";
  return `${+share.toFixed(share < 1 || share > 99 ? 2 : 1)}%`;
}

export function duration(seconds) {
  const [unit, length] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? UNITS.at(-1);
  return seconds ? `${(+(seconds / length).toPrecision(3)).toLocaleString("en")} ${unit}` : "0 s";
}

/** As a command line takes it, with nothing rounded. */
export const flag = (seconds) => (seconds && seconds < 1 ? `${Math.round(seconds * 1000)}ms` : `${seconds}s`);

/** In minutes, as "UTC+02:00". */
export function offsetName(minutes) {
  const digits = new Date(Math.abs(minutes) * 60_000).toISOString().slice(11, 16);
  return minutes ? `UTC${minutes < 0 ? "−" : "+"}${digits}` : "UTC";
}

// One offset for the whole page, the viewer's present one, so that no hour comes twice.
const OFFSET = -new Date().getTimezoneOffset();
export const ZONE = offsetName(OFFSET);

export const local = (ms) => new Date(ms + OFFSET * 60_000).toISOString().slice(0, -1).replace("T", " ");

/** With the date and the offset, unless it is today. */
export function clock(ms, { precise = false } = {}) {
  const [date, time] = local(ms).split(" ");
  const shown = precise ? time : time.slice(0, 8);
  return local(Date.now()).startsWith(date) ? shown : `${date} ${shown} ${ZONE}`;
}

/** A number from the database, with every digit before the point and at most six after it. */
export function decimal(text) {
  const [, whole, fraction = ""] = /^(-?\d+)(\.\d+)?$/.exec(text) ?? [];
  if (!whole) return text;
  const needed = fraction.length > 7 ? fraction.replace(/\.?0+$/, "") : fraction;
  return whole.replace(/\B(?=(\d{3})+$)/g, ",") + (needed.length > 7 ? `${needed.slice(0, 7)}…` : needed);
}

/** A value as plain text. One that could be taken for null, or overlooked, stands in quotes. */
export const spelled = (text) => (text === null ? "null" : /^(null|)$|^[\s"]|\s$| · /.test(text) ? JSON.stringify(text) : text);
