// Wires the panels to the API.

import { discard } from "./charts.js";
import { get, poll, visible } from "./client.js";
import { showArrivals, showLateness } from "./disorder.js";
import { $, Panel, el, prose } from "./dom.js";
import { ZONE, count } from "./format.js";
import { health, showCounts, showDelay, showLag, showStatus, showThroughput, tile, withEarlierLag } from "./overview.js";
import { showAnomalies, showDeadLetters } from "./rejects.js";
import { showTable } from "./tables.js";
import { showTimeline } from "./timeline.js";
import { setUpSignOut } from "./tokens.js";
import { PERIODS, address, parameters, viewOf } from "./view.js";

const OTHER_STREAMS_S = 15;
const DECLARATION_S = 10;

const panels = Object.fromEntries(
  ["throughput", "lag", "delay", "arrivals", "lateness", "timeline", "dead", "anomalies"].map((id) => [id, new Panel($(`#${id}`))]),
);
let streams = [];
let view = {};
let tablePanels = [];
let watching = new AbortController();
let following = new AbortController();

function announce(...messages) {
  if ($("#alerts").textContent === messages.join("").replaceAll("`", "")) return; // or it is read out again
  $("#alerts").replaceChildren(...messages.map((message) => el("p.alert", prose(message))));
}

const link = (changes) => address({ ...view, ...changes });
const path = (name, query = {}, stream = view.stream) => `dashboard/streams/${stream}/${name}?${parameters(query)}`;
const outline = () => streams.find(({ name }) => name === view.stream);

function navigate() {
  const before = view;
  view = viewOf(location.hash, streams);
  const changed = (...names) => names.some((name) => JSON.stringify(view[name]) !== JSON.stringify(before[name]));
  for (const tab of $("#streams").children) mark(tab, tab.text === view.stream, { stream: tab.text, field: [], key: [] });
  for (const tab of $("#periods").children) mark(tab, tab.text === view.period, { period: tab.text });
  if (changed("stream", "period", "column")) watch(changed("stream"));
  if (changed("stream", "field", "key")) follow({ reveals: !before.isRedeclared });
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
  for (const panel of tablePanels) {
    const { name, measures } = panel.table;
    const measure = measures.find((each) => view.column.includes(`${name}.${each}`)) ?? measures.slice(0, 1);
    if (measures.length > 1) $("select", panel.card).value = measure;
    poll(path("table", { table: name, measure }), signal, filling([panel], (data) => showTable(panel, data)));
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
  $("#anomalies").hidden = !stream.has_anomalies;
  $("#lookup").field.replaceChildren(...stream.keys.map((fields) => new Option(fields.join(", "))));
  tablePanels.forEach(discard);
  tablePanels = stream.tables.toSorted((a, b) => !a.measures.length - !b.measures.length).map(tablePanel);
  $("#tables").replaceChildren(...tablePanels.map(({ card }) => card));
}

function tablePanel(table) {
  const { name, measures } = table;
  const onchange = ({ target }) => {
    const others = view.column.filter((chosen) => !chosen.startsWith(`${name}.`));
    location.hash = link({ column: [...others, `${name}.${target.value}`] });
  };
  const card = el(
    "section.card",
    { id: `table-${name}` },
    el("h2", name, " ", measures.length === 1 && el("small", measures[0])),
    measures.length > 1 && el("select", { ariaLabel: `Column of ${name}`, onchange }, measures.map((each) => new Option(each))),
  );
  return Object.assign(new Panel(card), { table });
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
      document.body.classList.remove("unsure");
      const isSameWindow = JSON.stringify(found.reorder) === JSON.stringify(status?.reorder);
      showStatus((status = found));
      announce(...found.problems);
      counts();
      if (!isSameWindow) marked();
    };
    const fail = (error) => {
      [tab.className, tab.title] = ["bad", error.message];
      if (!isShown) return;
      document.body.classList.add("unsure");
      for (const id of ["pace", "freshness"]) tile(id, "bad", "Not known");
      announce(error.message);
    };
    poll(path("status", {}, tab.text), signal, { show, fail, leastS: isShown ? 1 : OTHER_STREAMS_S });
  }
  const showActivity = (found) => {
    showThroughput(throughput, (activity = withEarlierLag(found, activity)), period);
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

/** With `reveals`, the key is scrolled into view. */
function follow({ reveals = false } = {}) {
  following.abort();
  const { signal } = (following = new AbortController());
  const [panel, { field, key }] = [panels.timeline, view];
  $("#lookup").field.value = field.join(", ");
  askForKey(field, key);
  if (!key.length) return panel.show();
  panel.reset();
  const show = (found) => {
    showTimeline(panel, found, field, key);
    if (reveals) panel.card.scrollIntoView({ block: "start" });
    reveals = false;
  };
  poll(path("timeline", { field, key }), signal, filling([panel], show));
}

function askForKey(fields, key = []) {
  const hint = (name) => (fields.length > 1 ? name : "Type a key, or click a point above");
  const input = (name, place) => el("input", { ariaLabel: name, placeholder: hint(name), value: key[place] ?? "", maxLength: 2000, autocomplete: "off", spellcheck: false });
  $("#lookup .keys").replaceChildren(...fields.map(input));
}

function setUpLookup() {
  const form = $("#lookup");
  const chosen = () => outline().keys[form.field.selectedIndex];
  const typed = () => [...form.querySelectorAll("input")].map((input) => input.value);
  form.field.onchange = () => askForKey(chosen(), typed());
  form.onsubmit = (event) => {
    event.preventDefault();
    location.hash = link({ field: chosen(), key: typed() });
  };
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

/** Called again when the API has another declaration. */
function declare(found) {
  streams = found.streams;
  $("#namespace").textContent = found.namespace === "inorder" ? "" : found.namespace;
  $("#streams").replaceChildren(...streams.map(({ name }) => el("a", name)));
  $("main").hidden = false;
  view = { isRedeclared: Boolean(view.stream) };
  (window.onhashchange = navigate)();
}

async function start() {
  $("#periods").append(...Object.keys(PERIODS).map((period) => el("a", period)));
  $("#zone").textContent = `Times in ${ZONE}`;
  $("#retry-all").onclick = () => retry(null);
  setUpLookup();
  setUpSignOut($("#sign-out"));
  await visible();
  let declared;
  const show = (found) => {
    if (declared !== JSON.stringify(found)) declare(found);
    declared = JSON.stringify(found);
  };
  const fail = (error) => streams.length || announce(error.message); // later, the status says it
  poll("dashboard/streams", new AbortController().signal, { show, fail, leastS: DECLARATION_S });
}

setUpTheme();
start();
