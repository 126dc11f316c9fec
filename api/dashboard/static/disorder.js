// The two pictures of disorder: single events, and the histogram with the window on it.

import { colour, draw, durationAxis, label, timeAxis } from "./charts.js";
import { el, legend, note } from "./dom.js";
import { clock, count, duration, flag, local, percent, plural, spelled, sum } from "./format.js";

export const TONES = { "in time": "blue", late: "amber", repaired: "pink" };
const MEANINGS = { "in time": "in time", late: "late", repaired: "made a table repair its key" };
const BARS_PER_DOUBLING = 4;
const BAR = 2 ** (1 / BARS_PER_DOUBLING); // from a bar's start to its end

/** `follow(fields, key)` is called when a point is clicked. */
export function showArrivals(panel, { events, fields, applied }, follow) {
  if (!events.length) return panel.empty("No events yet. Try `inorder publish`.");
  const [low, high] = usualRange(events.map(([, happened]) => happened));
  const margin = Math.max(high - low, 1000) / 30; // a point on the edge could not be clicked
  const isOutside = (time) => time < low || time > high;
  const traces = Object.entries(TONES).map(([outcome, tone]) => {
    const own = events.filter((event) => event[3] === outcome);
    const isCalm = outcome === "in time";
    return {
      mode: "markers",
      x: own.map(([arrived]) => local(arrived)),
      y: own.map(([, happened]) => local(Math.min(high, Math.max(low, happened)))),
      customdata: own.map(([, , key]) => ({ key })),
      hovertext: own.map(([arrived, happened, key]) => label(
        fields.map((field, place) => `${field} ${spelled(key[place])}`).join(", "),
        `happened ${clock(happened, { precise: true })}`,
        `arrived ${duration(Math.abs(arrived - happened) / 1000)} ${arrived < happened ? "earlier" : "later"}`,
        MEANINGS[outcome],
      )),
      cliponaxis: false,
      marker: {
        color: colour(tone),
        size: isCalm ? 4 : 7,
        opacity: isCalm ? 0.55 : 0.95,
        symbol: own.map(([, time]) => (isOutside(time) ? `triangle-${time < low ? "down" : "up"}` : "circle")),
      },
    };
  });
  const title = (text) => ({ text, standoff: 6, font: { size: 11 } });
  draw(
    panel,
    traces,
    { xaxis: timeAxis({ title: title("arrived") }), yaxis: timeAxis({ title: title("happened"), range: [local(low - margin), local(high + margin)] }) },
    legend(Object.entries(TONES).map(([outcome, tone]) => [tone, MEANINGS[outcome]])),
    note(
      events.length < applied ? `${count(events.length)} of the latest ${count(applied)} events, repairs first.` : `The latest ${plural(applied, "event")}.`,
      " Click one to follow its key.",
      events.some(([, time]) => isOutside(time)) && " Triangles lie off the scale.",
    ),
  );
  panel.chart.removeAllListeners("plotly_click");
  panel.chart.on("plotly_click", ({ points: [{ customdata: { key } }] }) => key.includes(null) || follow(fields, key));
}

/** So that events from last week do not flatten the rest. */
function usualRange(times) {
  times.sort((a, b) => a - b);
  const quarter = Math.floor(times.length / 4);
  const [early, recent] = [times[quarter], times.at(-1 - quarter)];
  const room = 2 * Math.max(recent - early, 1000);
  return [Math.max(times[0], early - room), Math.min(times.at(-1), recent + room)];
}

export function showLateness(panel, { buckets, advice }, status, period) {
  const events = sum(buckets.map(([, found]) => found));
  const behind = widened(buckets.filter(([end]) => end > 0));
  if (!events) return panel.empty(`No events in the last ${period}.`);
  if (!behind.length) return panel.empty(`None of ${plural(events, "event")} in the last ${period} arrived out of order.`);
  const { window_s, hop_s, grace_s } = status?.reorder ?? {};
  const [sure, hold] = [window_s - hop_s + grace_s, window_s + grace_s];
  const least = Math.min(behind[0][0], sure || Infinity, hold || Infinity) / 1.5;
  const most = Math.max(behind.at(-1)[0], hold || 0, 10 * least) * 1.5;
  const tone = (end) => (!status ? "grey" : end <= sure ? "blue" : end / BAR < hold ? "teal" : "amber");
  let within = events - sum(behind.map(([, found]) => found));
  const bars = {
    type: "bar",
    x: behind.map(([end]) => Math.log10(end / Math.sqrt(BAR))),
    y: behind.map(([, found]) => found),
    width: 0.85 * Math.log10(BAR),
    marker: { color: behind.map(([end]) => colour(tone(end))), line: { width: 0 } },
    hovertext: behind.map(([end, found]) => label(
      `${plural(found, "event")} about ${duration(end)} behind`,
      `${percent((within += found), events)} of all were no further`,
    )),
  };
  const place = (seconds) => Math.log10(Math.max(seconds, least));
  const marks = advice.filter((each) => each.grace_s).map(({ share, grace_s }, index) => ({
    type: "line", yref: "paper", x0: place(grace_s), x1: place(grace_s), y0: 0, y1: 0.78 + 0.1 * index,
    line: { color: colour("text"), width: 1, dash: "dot" },
    label: { text: percent(share, 1), textposition: "end", textangle: 0, yanchor: "bottom", font: { color: colour("text") } },
  }));
  const band = status && {
    type: "rect", yref: "paper", x0: place(sure), x1: place(hold), y0: 0, y1: 1, layer: "below",
    fillcolor: `${colour("teal")}22`, line: { width: 0 },
    label: { text: "window", textposition: "top center", font: { color: colour("teal") } },
  };
  const axis = durationAxis(least, most);
  const top = Math.log10(Math.max(...bars.y, 10)) * 1.15;
  draw(
    panel,
    [bars],
    {
      xaxis: { ...axis, type: "linear", tickvals: axis.tickvals.map(Math.log10) },
      yaxis: { type: "log", range: [-0.2, top], dtick: 1 },
      shapes: [band, ...marks].filter(Boolean),
    },
    status && legend([["blue", "always in time"], ["teal", "in time or late, by its place in the window"], ["amber", "late"]]),
    note(`${percent(sum(bars.y), events)} of ${plural(events, "event")} arrived out of order.`),
    el("div.advice", advice.map(advised)),
  );
}

/** Two buckets to a bar. Their ends come rounded to microseconds. */
function widened(buckets) {
  const bars = Map.groupBy(buckets, ([end]) => Math.ceil(Math.log2(1000 * end) * BARS_PER_DOUBLING - 0.1));
  return [...bars].map(([bar, own]) => [BAR ** bar / 1000, sum(own.map(([, found]) => found))]);
}

function advised({ share, window_s, grace_s }) {
  const settings = grace_s === null ? "more than the longest grace, a day" : `window ${flag(window_s)}, grace ${flag(grace_s)}`;
  return el("p", `To order ${percent(share, 1)}: `, el("b", settings));
}
