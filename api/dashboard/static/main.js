// Wires the panels to the API. What is shown stands in the address, so a view can be shared.

import { discard } from "./charts.js";
import { get, poll, visible } from "./client.js";
import { showArrivals, showLateness } from "./disorder.js";
import { $, Panel, el, prose } from "./dom.js";
import { count } from "./format.js";
import { health, showCounts, showDelay, showLag, showStatus, showThroughput, tile } from "./overview.js";
import { showAnomalies, showDeadLetters, showTotals } from "./tables.js";
import { showTimeline } from "./timeline.js";

const PERIODS = { "5m": "5 min", "15m": "15 min", "1h": "1 h", "6h": "6 h", "1d": "24 h" };
const OTHER_STREAMS_S = 15;

const panels = Object.fromEntries(
  ["throughput", "lag", "delay", "arrivals", "lateness", "timeline", "dead", "anomalies"].map((id) => [id, new Panel($(`#${id}`))]),
);
let streams = [];
let view = {};
let totalsPanels = [];
let watching = new AbortController();
let following = new AbortController();

function announce(...messages) {
  if ($("#alerts").textContent === messages.join("").replaceAll("`", "")) return; // or it is read out again
  $("#alerts").replaceChildren(...messages.map((message) => el("p.alert", prose(message))));
}

function link(changes) {
  const wanted = Object.entries({ ...view, ...changes }).filter(([, value]) => value !== null);
  return `#${new URLSearchParams(wanted)}`;
}

const path = (name, query = {}, stream = view.stream) => `streams/${stream}/${name}?${new URLSearchParams(query)}`;
const outline = () => streams.find(({ name }) => name === view.stream);

function navigate() {
  const [asked, before] = [new URLSearchParams(location.hash.slice(1)), view];
  const stream = streams.find(({ name }) => name === asked.get("stream")) ?? streams[0];
  view = {
    stream: stream.name,
    period: Object.hasOwn(PERIODS, asked.get("period")) ? asked.get("period") : "15m",
    field: stream.keys.includes(asked.get("field")) ? asked.get("field") : null,
    key: asked.get("key"),
  };
  for (const tab of $("#streams").children) mark(tab, tab.text === view.stream, { stream: tab.text, field: null, key: null });
  for (const tab of $("#periods").children) mark(tab, tab.text === view.period, { period: tab.text });
  if (view.stream !== before.stream || view.period !== before.period) watch(view.stream !== before.stream);
  if (view.stream !== before.stream || view.key !== before.key || view.field !== before.field) {
    follow();
    if (before.stream && view.key !== null) $("#timeline").scrollIntoView({ behavior: "smooth", block: "center" });
  }
}

function mark(tab, isCurrent, changes) {
  tab.href = link(changes);
  tab.ariaCurrent = isCurrent ? "page" : null;
}

function watch(isNewStream = false) {
  watching.abort();
  const { signal } = (watching = new AbortController());
  const stream = outline();
  document.title = `${stream.name} · inorder`;
  if (isNewStream) clear(stream);
  watchOverview(signal);
  const { arrivals, dead, anomalies } = panels;
  const goTo = (field, key) => (location.hash = link({ field, key }));
  poll(path("arrivals"), signal, filling([arrivals], (data) => showArrivals(arrivals, data, goTo)));
  const showRejects = (data) => {
    $("#retry-all").hidden = !data.dead_letters.length;
    showDeadLetters(dead, data.dead_letters, retry);
    showAnomalies(anomalies, data, (field, key) => link({ field, key }));
  };
  poll(path("rejects"), signal, filling([dead, anomalies], showRejects));
  for (const panel of totalsPanels) {
    const query = { table: panel.table, measure: $("select", panel.card).value };
    poll(path("totals", query), signal, filling([panel], (data) => showTotals(panel, data)));
  }
}

function filling(filled, show, forget = () => {}) {
  const fail = (error) => {
    forget();
    filled.forEach((panel) => panel.fail(error));
  };
  return { show, fail, sections: filled.map(({ card }) => card) };
}

const unknown = (answer, ...ids) => ids.forEach((id) => tile(id, "", answer));

function clear(stream) {
  announce();
  unknown("…", "pace", "freshness", "rejected", "fit");
  Object.values(panels).forEach((panel) => panel.reset());
  $("#retried").value = "";
  $("#retry-all").hidden = true;
  $("#anomalies").hidden = !stream.has_states;
  $("#lookup").field.replaceChildren(...stream.keys.map((name) => new Option(name)));
  totalsPanels.forEach(discard);
  totalsPanels = stream.totals.map(({ name, measures }) => {
    const isOnly = measures.length === 1;
    const choice = el("select", { ariaLabel: `Column of ${name}`, hidden: isOnly, onchange: () => watch() }, measures.map((each) => new Option(each)));
    const card = el("section.card", el("h2", name, " ", isOnly && el("small", measures[0])), choice);
    return Object.assign(new Panel(card), { table: name });
  });
  $("#totals").replaceChildren(...totalsPanels.map(({ card }) => card));
}

/** The charts mark the window, which comes with the status; they do without it in an outage. */
function watchOverview(signal) {
  const { throughput, lag, delay, lateness } = panels;
  const [query, period] = [{ period: view.period }, PERIODS[view.period]];
  let status, activity, histogram;
  const counts = () => activity && showCounts(activity, status, period);
  const marked = () => {
    if (activity) showLag(lag, activity, status);
    if (activity) showDelay(delay, activity, status, period);
    if (histogram) showLateness(lateness, histogram, status, period);
  };
  for (const tab of $("#streams").children) {
    const isShown = tab.text === view.stream;
    const show = (found) => {
      [tab.className, tab.title] = health(found);
      if (!isShown) return;
      const isSameWindow = JSON.stringify(found.reorder) === JSON.stringify(status?.reorder);
      showStatus((status = found));
      announce(...found.problems);
      counts();
      if (!isSameWindow) marked();
    };
    const fail = (error) => {
      [tab.className, tab.title] = ["bad", error.message];
      if (!isShown) return;
      unknown("Not known", "pace", "freshness");
      announce(error.message);
    };
    poll(path("status", {}, tab.text), signal, { show, fail, leastS: isShown ? 1 : OTHER_STREAMS_S });
  }
  const showActivity = (found) => {
    showThroughput(throughput, (activity = found), period);
    showLag(lag, activity, status);
    showDelay(delay, activity, status, period);
    counts();
  };
  const forgetActivity = () => {
    activity = null;
    unknown("Not known", "rejected", "fit");
  };
  const series = filling([throughput, lag, delay], showActivity, forgetActivity);
  series.sections.push($("#rejected"), $("#fit"));
  poll(path("activity", query), signal, series);
  const showHistogram = (found) => showLateness(lateness, (histogram = found), status, period);
  poll(path("lateness", query), signal, filling([lateness], showHistogram, () => (histogram = null)));
}

async function follow() {
  following.abort();
  const { signal } = (following = new AbortController());
  const [form, panel] = [$("#lookup"), panels.timeline];
  const [field, key] = [view.field ?? outline().keys[0], view.key];
  [form.field.value, form.key.value] = [field, key ?? ""];
  if (key === null) return panel.show();
  panel.reset();
  try {
    showTimeline(panel, await get(path("timeline", { field, key }), { signal }), field, key);
  } catch (error) {
    if (!signal.aborted) panel.fail(error);
  }
}

async function retry(ids) {
  const buttons = $("#dead").querySelectorAll("button");
  buttons.forEach((button) => (button.disabled = true));
  $("#retried").value = "Retrying…";
  try {
    const { accepted, still_dead } = await get(path("retry"), { body: { ids } });
    $("#retried").value = `${count(accepted)} accepted, ${count(still_dead)} still dead`;
    watch();
  } catch (error) {
    $("#retried").value = error.message;
  }
  buttons.forEach((button) => (button.disabled = false));
}

function setUpTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const apply = () => {
    const theme = localStorage.getItem("inorder-theme") ?? (system.matches ? "dark" : "light");
    document.documentElement.className = theme;
    if (view.stream) [watch, follow].forEach((redraw) => redraw());
  };
  $("#theme").onclick = () => {
    const isDark = document.documentElement.className !== "dark";
    if (isDark === system.matches) localStorage.removeItem("inorder-theme");
    else localStorage.setItem("inorder-theme", isDark ? "dark" : "light");
    apply();
  };
  (system.onchange = apply)();
}

async function start() {
  await visible();
  try {
    const found = await get("streams");
    streams = found.streams;
    $("#namespace").textContent = found.namespace === "inorder" ? "" : found.namespace;
  } catch (error) {
    announce(error.message);
    return setTimeout(start, 3000);
  }
  $("#streams").append(...streams.map(({ name }) => el("a", name)));
  $("#periods").append(...Object.keys(PERIODS).map((period) => el("a", period)));
  $("#zone").textContent = `Times are in ${Intl.DateTimeFormat().resolvedOptions().timeZone}.`;
  $("main").hidden = false;
  $("#retry-all").onclick = () => retry(null);
  $("#lookup").onsubmit = (event) => {
    event.preventDefault();
    const [field, key] = [event.target.field.value, event.target.key.value];
    if (field === view.field && key === view.key) follow();
    else location.hash = link({ field, key });
  };
  (window.onhashchange = navigate)();
}

setUpTheme();
start();
