// Plotly, in the page's colours.

import { ZONE, duration } from "./format.js";

const CONFIG = { displayModeBar: false, typesetMath: false, showTips: false };
const ROUND_SECONDS = [0.001, 0.01, 0.1, 1, 10, 60, 600, 3600, 21600, 86400, 604800, 2592000];

const resizes = new ResizeObserver((entries) => {
  for (const { target } of entries) if (target.offsetParent && target.layout) Plotly.Plots.resize(target);
});

const style = () => getComputedStyle(document.documentElement);

export const colour = (name) => style().getPropertyValue(`--${name}`).trim();

/** Plotly reads a few tags in its labels, links among them, so every label goes through here. */
export function label(...lines) {
  const escaped = (line) => line.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  const cut = (line) => (line.length > 60 ? `${line.slice(0, 60)}…` : line);
  return lines.filter(Boolean).map((line) => escaped(cut(line))).join("<br>");
}

/** An axis of seconds on a log scale. */
export function durationAxis(least, most) {
  const ticks = ROUND_SECONDS.filter((seconds) => seconds >= least && seconds <= most);
  return { type: "log", range: [least, most].map(Math.log10), tickvals: ticks, ticktext: ticks.map(duration) };
}

/** What follows a line break is written only where it changes. */
export const timeAxis = (more = {}) => ({
  type: "date",
  nticks: innerWidth < 600 ? 4 : 6,
  tickangle: 0,
  tickformatstops: [
    { dtickrange: [null, 999], value: `%H:%M:%S.%L\n%Y-%m-%d ${ZONE}` },
    { dtickrange: [999, 59_999], value: `%H:%M:%S\n%Y-%m-%d ${ZONE}` },
    { dtickrange: [59_999, 86_399_999], value: `%H:%M\n%Y-%m-%d ${ZONE}` },
    { dtickrange: [86_399_999, null], value: `%Y-%m-%d\n${ZONE}` },
  ],
  ...more,
});

/** Draw in the panel's chart, with `below` under it. A tooltip is its point's `hovertext`. */
export function draw(panel, traces, { xaxis, yaxis, ...layout }, ...below) {
  panel.show(panel.chart, ...below);
  const axis = { automargin: true, fixedrange: true, zeroline: false, gridcolor: colour("line"), linecolor: colour("line") };
  const font = { family: style().fontFamily, size: 11, color: colour("faint") };
  Plotly.react(
    panel.chart,
    traces.map((trace) => ({ hoverinfo: "text", ...trace })),
    {
      font,
      margin: { l: 8, r: 8, t: 6, b: 8 },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      showlegend: false,
      dragmode: false,
      hovermode: "closest",
      hoverlabel: { align: "left", bgcolor: colour("card"), bordercolor: colour("grey"), font: { ...font, size: 12, color: colour("text") } },
      xaxis: { ...axis, showgrid: false, showline: true, ticklabelstandoff: 4, ...xaxis },
      yaxis: { ...axis, nticks: 5, ticklabelstandoff: 6, rangemode: "tozero", ...yaxis },
      ...layout,
    },
    CONFIG,
  );
  resizes.observe(panel.chart);
}

export function discard(panel) {
  resizes.unobserve(panel.chart);
  Plotly.purge(panel.chart);
}
