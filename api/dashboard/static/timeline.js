// One key's events. Each has the number of its place in event order, so disorder shows as 1, 3, 2.

import { colour, draw, label, timeAxis } from "./charts.js";
import { el, note, toned, value } from "./dom.js";
import { clock, count, local, plural, spelled } from "./format.js";

const LANES = ["happened", "arrived", "applied"];
const TONES = { "in time": "blue", late: "amber", "out of order": "violet" };

export function showTimeline(panel, { events, tables, more, searched }, fields, key) {
  const partial = searched && `This key has no index, so only the ${count(searched)} events with the highest IDs, and those in the chart above, were searched.`;
  if (!events.length && !tables.some(({ rows }) => rows.length)) {
    const missing = el("p", `No event with ${fields.join(", ")} `, el("code", key.map(spelled).join(", ")), " was found.");
    return panel.show(el("div.empty", missing, partial && note(partial)));
  }
  const ranked = events.map((event, index) => {
    const overtaken = events.slice(index + 1).some((later) => later.applied < event.applied);
    return { ...event, rank: index + 1, outcome: overtaken ? "out of order" : event.late ? "late" : "in time" };
  });
  const arrival = ranked.toSorted((a, b) => a.arrived - b.arrived || a.partition - b.partition || a.offset - b.offset);
  const application = ranked.toSorted((a, b) => a.applied - b.applied || a.rank - b.rank);
  draw(
    panel,
    ranked.map(thread),
    { xaxis: timeAxis(), yaxis: { type: "category", categoryarray: LANES, range: [2.3, -0.3] } },
    el(
      "div.columns",
      column("As they arrived", arrival, "arrived", summary),
      column("As they were applied", application, "applied", (event) => [summary(event), " ", tag(event)]),
      column("In event order", ranked, "happened", result),
      tables.length && el("div", el("h3", "Now"), el("div.scrolls", tables.map(now))),
    ),
    more && note(`The key has more events; these are the newest ${events.length}.`),
    partial && note(partial),
  );
}

const summary = ({ values }) => Object.values(values).filter((text) => text !== null).map(spelled).join(" · ");

const tag = ({ outcome }) => outcome !== "in time" && toned(TONES[outcome], el("span.tag", outcome));

function result(event) {
  const refusals = event.anomalies.flatMap((reason) => [" ", el("span.tag.bad", reason)]);
  return [summary(event), event.status && " → ", event.status && el("b", event.status), ...refusals];
}

function thread(event) {
  const tone = colour(TONES[event.outcome]);
  const fields = Object.entries(event.values).slice(0, 8).map(([name, text]) => `${name} ${spelled(text)}`);
  return {
    mode: "lines+markers+text",
    x: LANES.map((lane) => local(event[lane])),
    y: LANES,
    text: [`${event.rank}`, "", ""],
    textfont: { color: colour("card"), size: 10 },
    line: { color: tone, width: 1.5 },
    marker: { color: tone, size: [17, 7, 7], opacity: 1, line: { color: colour("card"), width: 1 } },
    hovertext: LANES.map((lane) => label(`${event.rank}: ${lane} ${clock(event[lane], { precise: true })}`, ...fields)),
  };
}

function column(title, events, lane, describe) {
  const line = (event) => el(
    "li",
    { title: event.id },
    toned(TONES[event.outcome], el("span.rank", `${event.rank}`)),
    el("span", el("time", clock(event[lane], { precise: true })), " ", describe(event)),
  );
  return el("div", el("h3", title), el("ol.events.scrolls", events.map(line)));
}

function now({ name, rows, more, other_anomalies, reasons }) {
  const cells = (row) => Object.entries(row).flatMap(([column, text]) => [el("dt", column), el("dd", value(text))]);
  return el(
    "div.row",
    el("b", name),
    rows.length ? rows.map((row) => el("dl", cells(row))) : note("No row."),
    more && note(`These are its first ${rows.length} rows.`),
    other_anomalies && el("p.refused", `${plural(other_anomalies, "refusal")} besides those marked here: ${reasons.join("; ")}`),
  );
}
