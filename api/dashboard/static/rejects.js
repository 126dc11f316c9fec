// Dead letters and anomalies.

import { el, note } from "./dom.js";
import { clock, spelled } from "./format.js";

/** `retry(ids)` gives letters another try. */
export function showDeadLetters(panel, letters, retry) {
  if (!letters.length) return panel.empty("No dead letters.");
  const open = new Set([...panel.body.querySelectorAll("details[open]")].map((details) => details.id));
  const line = ({ id, reason, kind, received_at, partition, kafka_offset, payload, is_cut, key, headers }) => el(
    "li",
    el(
      "div",
      reason,
      el(
        "details",
        { id: `letter-${id}`, open: open.has(`letter-${id}`) },
        el("summary", `${clock(Date.parse(received_at))} · ${kind} · partition ${partition}, offset ${kafka_offset}`),
        el("pre", payload === null ? "(no value)" : payload + (is_cut ? "…" : "")),
        key !== null && el("small", `key ${spelled(key)}`),
        headers !== null && el("small", `headers ${headers}`),
      ),
    ),
    kind === "invalid" && el("button", { type: "button", onclick: () => retry([id]) }, "Retry"),
  );
  panel.show(el("ol.records.scrolls", letters.map(line)), note("For all of them, in full: ", el("code", "inorder dead-letters export")));
}

export function showAnomalies(panel, { anomalies, anomalies_are_newest }, link) {
  if (!anomalies.length) return panel.empty("No anomalies.");
  const line = ({ table_name, follow, key, event_time, event, status, reason }) => el(
    "li",
    el(
      "div",
      follow ? el("a", { href: link(...follow) }, spelled(key)) : spelled(key),
      status === null ? `: ${reason}` : [": ", el("b", spelled(event)), " while ", el("b", status)],
      el("small", [event_time && clock(Date.parse(event_time)), table_name, status !== null && reason].filter(Boolean).join(" · ")),
    ),
  );
  const which = anomalies_are_newest ? "Newest first." : "There are too many to sort here, so these may not be the newest.";
  panel.show(el("ol.records.scrolls", anomalies.map(line)), note(`${which} One goes when a late event sets it right.`));
}
