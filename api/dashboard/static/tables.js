// Totals, dead letters and anomalies.

import { colour, draw, label, timeAxis } from "./charts.js";
import { el, legend, note } from "./dom.js";
import { clock, decimal, local } from "./format.js";

const SERIES = ["blue", "amber", "teal", "pink", "violet"];

const named = (group) => group.map((value) => value ?? "null").join(" · ") || "all";

export function showTotals(panel, totals) {
  const { rows, by, hop_s, is_number, query } = totals;
  if (!rows) return panel.empty("Too many rows to rank without slowing the pipeline. In psql:", el("code", query));
  if (!rows.length) return panel.empty(hop_s ? "No window with events has begun." : "No rows yet.");
  if (hop_s && is_number) return showWindows(panel, totals);
  const listed = hop_s ? rows.toSorted((a, b) => b[2] - a[2]).slice(0, 8) : rows;
  const largest = Math.max(...listed.map(([, value]) => Math.abs(value))) || 1;
  const line = ([group, value, start]) => {
    const name = hop_s ? `${clock(start)} ${named(group)}` : named(group);
    const bar = el(value < 0 ? "i.negative" : "i");
    bar.style.width = `${is_number ? (100 * Math.abs(value)) / largest : 0}%`;
    const text = value === null ? "null" : is_number ? decimal(value) : value;
    return el("li", el("span", { title: name }, name), bar, el("span", { title: value ?? "" }, text));
  };
  panel.show(el("ol.bars", listed.map(line)), by.length && !hop_s && note(`The largest, by ${by.join(", ")}.`));
}

function showWindows(panel, { rows, by, hop_s }) {
  const groups = [...Map.groupBy(rows, ([group]) => JSON.stringify(group)).values()];
  const traces = groups.map((own, index) => {
    // A window without a row breaks the line. A zone's day can be an hour longer than the hop.
    const points = own.flatMap((row, at) => (at && row[2] - own[at - 1][2] > 1500 * hop_s ? [[row[0], null, row[2]], row] : [row]));
    return {
      mode: "lines+markers",
      x: points.map(([, , start]) => local(start)),
      y: points.map(([, value]) => value && +value),
      hovertext: points.map(([group, value, start]) => label(named(group), `from ${clock(start)}: ${decimal(value)}`)),
      line: { color: colour(SERIES[index]), width: 2 },
      marker: { size: 5 },
    };
  });
  const [first, last] = [Math.min, Math.max].map((pick) => pick(...rows.map(([, , start]) => start)));
  draw(
    panel,
    traces,
    { xaxis: timeAxis({ nticks: 5, range: [local(first - 500 * hop_s), local(last + 500 * hop_s)] }) },
    by.length && legend(groups.map(([[group]], index) => [SERIES[index], named(group)])),
    note("By the window's start. The newest may still be filling."),
  );
}

/** `retry(ids)` gives letters another try. */
export function showDeadLetters(panel, letters, retry) {
  if (!letters.length) return panel.empty("No dead letters.");
  const open = new Set([...panel.body.querySelectorAll("details[open]")].map((details) => details.id));
  const scrolled = panel.body.firstChild?.scrollTop;
  const line = ({ id, reason, kind, received_at, partition, kafka_offset, payload, is_cut }) => el(
    "li",
    el(
      "div",
      reason,
      el(
        "details",
        { id: `letter-${id}`, open: open.has(`letter-${id}`) },
        el("summary", `${clock(Date.parse(received_at))} · ${kind} · partition ${partition}, offset ${kafka_offset}`),
        el("pre", payload === null ? "(no value)" : payload + (is_cut ? "…" : "")),
      ),
    ),
    kind === "invalid" && el("button", { type: "button", onclick: () => retry([id]) }, "Retry"),
  );
  panel.show(el("ol.records", letters.map(line)), note("For all of them, in full: ", el("code", "inorder dead-letters export")));
  panel.body.firstChild.scrollTop = scrolled;
}

export function showAnomalies(panel, { anomalies, anomalies_are_newest }, link) {
  if (!anomalies.length) return panel.empty("No anomalies.");
  const scrolled = panel.body.firstChild?.scrollTop;
  const line = ({ table_name, field, key, event_time, event, status, reason }) => el(
    "li",
    el(
      "div",
      el("a", { href: link(field, key) }, key),
      ": ", el("b", event ?? "null"), " while ", el("b", status),
      el("small", `${clock(Date.parse(event_time))} · ${table_name} · ${reason}`),
    ),
  );
  const which = anomalies_are_newest ? "Newest first." : "There are too many to sort here, so these may not be the newest.";
  panel.show(el("ol.records", anomalies.map(line)), note(`${which} One goes when a late event makes it legal.`));
  panel.body.firstChild.scrollTop = scrolled;
}
