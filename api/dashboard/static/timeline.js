// One key's events. Each has the number of its place in event order, so disorder shows as 1, 3, 2.

import { colour, draw, label, timeAxis } from "./charts.js";
import { TONES } from "./disorder.js";
import { el, note, toned } from "./dom.js";
import { clock, local } from "./format.js";

const LANES = ["happened", "arrived", "applied"];

export function showTimeline(panel, { events, rows, more, searched_all }, field, key) {
  const partial = !searched_all && `${field} has no index, so only the last 32 MB of the history were searched.`;
  if (!events.length && !rows.some((row) => row.values)) {
    return panel.show(el("div.empty", el("p", `No event with ${field} `, el("code", key), " was found."), partial && note(partial)));
  }
  const ranked = events.map((event, index) => {
    const overtaken = events.slice(index + 1).some((later) => later.applied < event.applied);
    return { ...event, rank: index + 1, outcome: overtaken ? "repaired" : event.late ? "late" : "in time" };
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
      rows.length && el("div", el("h3", "Now"), rows.map(row)),
    ),
    more && note(`The key has more events; these are the newest ${events.length}.`),
    partial && note(partial),
  );
}

const summary = ({ values }) => Object.values(values).filter((value) => value !== null).join(" · ");

const tag = ({ outcome }) => outcome !== "in time" && toned(TONES[outcome], el("span.tag", outcome));

function result(event) {
  if (event.anomaly) return [summary(event), " ", el("span.tag.bad", event.anomaly)];
  return [summary(event), event.status && " → ", event.status && el("b", event.status)];
}

function thread(event) {
  const tone = colour(TONES[event.outcome]);
  const fields = Object.entries(event.values).slice(0, 8).map(([name, value]) => `${name} ${value}`);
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
  return el("div", el("h3", title), el("ol.events", events.map(line)));
}

function row({ table, values }) {
  const cells = Object.entries(values ?? {}).flatMap(([name, value]) => [el("dt", name), el("dd", value ?? "null")]);
  return el("div.row", el("b", table), values ? el("dl", cells) : note("No row."));
}
