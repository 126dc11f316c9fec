// The four answers at the top, and the charts over time.

import { colour, draw, label, timeAxis } from "./charts.js";
import { $, el, legend, note } from "./dom.js";
import { clock, count, counted, duration, local, percent, plural, sum } from "./format.js";

const LATE_SHARE = 0.01;
const FRESH_WITHIN_S = 30; // past the longest hold

export function tile(id, tone, answer, ...lines) {
  const element = $(`#${id}`);
  element.className = `tile ${tone}`;
  $("strong", element).textContent = answer;
  $("p", element).replaceChildren(...lines.flatMap((line) => [line, el("br")]));
}

export function health(status) {
  if (status.problems.length) return ["bad", "Stuck"];
  return status.processors && status.sinks ? ["good", "Running"] : ["warn", "Stopped"];
}

export function showStatus(status) {
  const { lag, reorder } = status;
  const [tone, word] = health(status);
  tile(
    "pace",
    tone === "good" ? "" : tone,
    tone === "good" ? `${count(status.events_per_s)} events/s` : word,
    lag ? `Waiting: ${count(lag.processor)} at processors, ${count(lag.sink)} at sinks` : "The lag is not known",
    `${plural(status.processors, "processor")}, ${plural(status.sinks, "sink")}`,
  );
  const deltas = `Deltas to roll up: ${counted(status.unrolled_deltas)}`;
  if (!status.complete_through) return tile("freshness", "", "Not known yet", "Not every partition has been read", deltas);
  const through = Date.parse(status.complete_through);
  const behind = Math.max(0, Math.round((Date.parse(status.at) - through) / 1000));
  const isStale = behind > reorder.window_s + reorder.grace_s + FRESH_WITHIN_S;
  tile("freshness", isStale ? "warn" : "", `${duration(behind)} behind`, `Complete through ${clock(through)}`, deltas);
}

export function showCounts(activity, status, period) {
  const [applied, late, repeated, repaired, dead] = ["applied", "late", "repeated", "repaired", "dead"].map((name) => sum(activity[name]));
  tile(
    "rejected",
    dead ? "warn" : "",
    dead ? `${count(dead)} in ${period}` : `None in ${period}`,
    status ? `Stored: dead letters ${counted(status.dead_letters)}, anomalies ${counted(status.anomalies)}` : "",
    `${plural(repeated, "duplicate")} skipped`,
  );
  const { window_s, hop_s, grace_s } = status?.reorder ?? {};
  const hop = hop_s < window_s ? ` every ${duration(hop_s)}` : "";
  const assumed = status?.reorder_from === "settings" ? " (assumed)" : "";
  tile(
    "fit",
    late > LATE_SHARE * applied ? "warn" : "",
    applied ? `${percent(applied - late, applied)} in time` : "No events",
    status ? `Window ${duration(window_s)}${hop}, grace ${duration(grace_s)}${assumed}` : "",
    `${count(late)} late but applied, ${plural(repaired, "repair")}`,
  );
}

const middles = ({ at, step_s }) => at.map((start) => local(start + 500 * step_s));
const span = ({ at, step_s }) => timeAxis({ range: [local(at[0]), local(at.at(-1) + 1000 * step_s)] });

function stack(activity, series, describe) {
  const hovertext = activity.at.map((start, step) => label(clock(start), ...describe(step)));
  return series.map(([tone, , y]) => ({ type: "bar", x: middles(activity), y, hovertext, marker: { color: colour(tone), line: { width: 0 } } }));
}

export function showThroughput(panel, activity, period) {
  const { applied, late, repeated, dead, step_s } = activity;
  const inTime = applied.map((all, step) => all - late[step]);
  const counts = [["blue", "in time", inTime], ["amber", "late", late], ["grey", "duplicate", repeated], ["bad", "dead", dead]];
  if (!counts.some(([, , each]) => sum(each))) return panel.empty(`No records in the last ${period}.`);
  const rates = counts.map(([tone, name, each]) => [tone, name, each.map((records) => records / step_s)]);
  const bars = stack(activity, rates, (step) => counts.map(([, name, each]) => `${count(each[step])} ${name} in ${duration(step_s)}`));
  for (const bar of bars) bar.marker.opacity = applied.map((_, step) => (step < applied.length - 1 ? 1 : 0.4));
  draw(panel, bars, { barmode: "stack", bargap: 0.25, xaxis: span(activity) }, legend(rates));
}

/** Each replica knows only the lag that it was asked for, so what another gave before is kept. */
export function withEarlierLag(activity, earlier) {
  const kept = (name) => activity.at.map((start, step) => activity[name][step] ?? earlier?.[name][earlier.at.indexOf(start)] ?? null);
  return { ...activity, processor_lag: kept("processor_lag"), sink_lag: kept("sink_lag") };
}

export function showLag(panel, activity, status) {
  const { backlog } = activity;
  const toNow = (samples, now) => samples.with(-1, samples.at(-1) ?? now ?? null);
  const processor_lag = toNow(activity.processor_lag, status?.lag?.processor);
  const sink_lag = toNow(activity.sink_lag, status?.lag?.sink);
  if (processor_lag.every((records) => records === null)) return panel.empty("No lag has been sampled yet.");
  const stages = [["teal", "processors", processor_lag], ["violet", "sinks", sink_lag]];
  const bars = stack(activity, stages, (step) => stages.map(([, name, each]) => `${count(each[step] ?? 0)} at the ${name}`));
  const behind = backlog.flatMap((batches, step) => (batches && processor_lag[step] === null ? [step] : []));
  const marks = {
    mode: "markers",
    x: behind.map((step) => middles(activity)[step]),
    y: behind.map(() => 0),
    cliponaxis: false,
    marker: { color: colour("violet"), symbol: "triangle-up", size: 7 },
    hovertext: behind.map((step) => label(clock(activity.at[step]), `Not sampled; batches queued at the sinks: ${count(backlog[step])}`)),
  };
  const hasGaps = processor_lag.slice(0, -1).includes(null);
  const isZero = !sum(processor_lag) && !sum(sink_lag);
  draw(
    panel,
    [...bars, marks],
    { barmode: "stack", bargap: 0.25, xaxis: span(activity), yaxis: isZero ? { range: [0, 4] } : {} },
    legend(stages),
    hasGaps && note("Sampled only while a page or Prometheus asks."),
  );
}

export function showDelay(panel, activity, status, period) {
  const { at, delay_s } = activity;
  if (delay_s.every((seconds) => seconds === null)) return panel.empty(`No events in the last ${period}.`);
  const traces = [{
    mode: "lines+markers",
    x: middles(activity),
    y: delay_s,
    line: { color: colour("blue"), width: 2 },
    marker: { size: 4 },
    hovertext: at.map((start, step) => label(clock(start), `at most ${duration(delay_s[step] ?? 0)}`)),
  }];
  const keys = [["blue", "delay"]];
  if (status) {
    const hold = status.reorder.window_s + status.reorder.grace_s;
    const line = { color: colour("grey"), width: 1.5, dash: "dot" };
    traces.unshift({ mode: "lines", x: span(activity).range, y: [hold, hold], line, hoverinfo: "skip" });
    keys.push(["grey", "window plus grace"]);
  }
  draw(panel, traces, { xaxis: span(activity), yaxis: { ticksuffix: " s" } }, legend(keys));
}
