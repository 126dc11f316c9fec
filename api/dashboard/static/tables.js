// A glance at a table, in whichever shape the API gives it.

import { colour, draw, label } from "./charts.js";
import { el, legend, note, value } from "./dom.js";
import { count, decimal, offsetName, spelled } from "./format.js";

// Lines differ in their dashes too, and later ones have smaller points, so that equal lines all show.
const SERIES = ["blue", "amber", "teal", "pink", "violet", "olive", "brown", "sky"];
const DASHES = ["solid", "dash", "dot", "dashdot"];
const TICKS = 3;

export function showTable(panel, found) {
  ({ query: showQuery, rows: showRows, groups: showGroups, windows: showWindows })[found.shape](panel, found);
}

const named = (group) => (group.length ? group.map(spelled).join(" · ") : "all");
const shown = (group) => (group.length ? group.flatMap((text, place) => [place && " · ", value(text)]) : ["all"]);
const figure = (text, isNumber) => (isNumber && text !== null ? decimal(text) : value(text));
const largest = (some, groups, by) => by.length && (some < groups ? `The ${some} largest of ${count(groups)} groups, by ${by.join(", ")}. ` : `By ${by.join(", ")}. `);

function figures(headings, rows, kind = "") {
  const line = (tag, cells) => el("tr", cells.map((cell) => el(tag, typeof cell === "string" ? { title: cell } : {}, cell)));
  const table = el(`table${kind}`, el("thead", line("th", headings)), el("tbody", rows.map((row) => line("td", row))));
  return el("div.figures.scrolls", { tabIndex: 0 }, table);
}

function showQuery(panel, { query }) {
  panel.empty("Too many rows to rank without slowing the pipeline. In psql:", el("code", query));
}

function showRows(panel, { columns, by, rows, more }) {
  if (!rows.length) return panel.empty("No rows yet.");
  const order = by.length ? `, by ${by.join(", ")}` : "";
  panel.show(figures(columns, rows.map((row) => row.map(value))), more && note(`The first ${rows.length} rows${order}.`));
}

function showGroups(panel, { rows, by, is_number, groups }) {
  if (!rows.length) return panel.empty("No rows yet.");
  const widest = Math.max(...rows.map(([, text]) => Math.abs(text))) || 1;
  const line = ([group, text]) => {
    const bar = el(text < 0 ? "i.negative" : "i");
    bar.style.width = `${is_number ? (100 * Math.abs(text)) / widest : 0}%`;
    return el("li", el("span", { title: named(group) }, shown(group)), bar, el("span", { title: text ?? "" }, figure(text, is_number)));
  };
  panel.show(el("ol.bars", rows.map(line)), note(largest(rows.length, groups, by)));
}

function showWindows(panel, found) {
  const { windows, series, by, is_number, groups, zone, older } = found;
  if (!windows.length) return panel.empty("No rows yet.");
  const names = windowNames(windows, zone);
  const cell = (values, start) => (start in values ? figure(values[start], is_number) : "");
  const rows = windows.map(([start], place) => [names[place], ...series.map(([, values]) => cell(values, start))]);
  const below = [
    figures([`from (${zone})`, ...series.map(([group]) => shown(group))], rows.reverse(), ".numbers"),
    note(largest(series.length, groups, by), older && "Older windows are left out. ", "The newest may still be filling."),
  ];
  if (!is_number) return panel.show(...below);
  const keys = by.length && legend(series.map(([group], index) => [SERIES[index], shown(group)]));
  draw(panel, series.map((each, index) => trace(found, names, each, index)), { xaxis: windowAxis(found, names) }, keys, ...below);
}

/** Each start as the zone's clock showed it: a day by its date, any other time with its offset. */
function windowNames(windows, zone) {
  const all = (ending) => windows.every(([, wall]) => wall.endsWith(ending));
  if (all(" 00:00:00")) return windows.map(([, wall]) => wall.slice(0, -9));
  return windows.map(([start, wall]) => {
    const offset = Math.round((Date.parse(`${wall.replace(" ", "T")}Z`) - start) / 60_000);
    return (all(":00") ? wall.slice(0, -3) : wall) + (zone === "UTC" ? "" : ` ${offsetName(offset)}`);
  });
}

function windowAxis({ windows, step_ms, zone }, names) {
  const [first, last] = [windows[0][0], windows.at(-1)[0]];
  const ticks = [];
  for (const [place, [start]] of [...windows.entries()].reverse()) {
    if (!ticks.length || ticks.at(-1)[0] - start >= (last - first) / TICKS) ticks.push([start, names[place]]);
  }
  return {
    type: "linear",
    range: [first - step_ms / 2, last + step_ms / 2],
    tickvals: ticks.map(([start]) => start),
    ticktext: ticks.map(([, name]) => label(...name.split(" "))),
    tickangle: 0,
    ticklabeloverflow: "allow", // or the newest would have no label
    title: { text: label(`start of window, ${zone}`), standoff: 6, font: { size: 11 } },
  };
}

function trace({ windows, step_ms, zone, series }, names, [group, values], index) {
  // A window without a row breaks the line. Days and months differ a little in length.
  const points = windows.flatMap(([start], place) => {
    const point = [start, values[start] ?? null, names[place]];
    return place && start - windows[place - 1][0] > 1.5 * step_ms ? [[start, null], point] : [point];
  });
  const above = series.length - 1 - index;
  return {
    mode: "lines+markers",
    x: points.map(([start]) => start),
    y: points.map(([, text]) => text && +text),
    hovertext: points.map(([, text, name]) => label(named(group), `from ${name} (${zone})`, decimal(text))),
    cliponaxis: false,
    line: { color: colour(SERIES[index]), width: 2, dash: DASHES[index % DASHES.length] },
    marker: { size: 5 + 1.5 * above },
  };
}
