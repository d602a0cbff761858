// What all charts have in common: the look, the axes, and the guard on users' text.

const COLOURS = ["#2f6fdb", "#e8833a", "#1fa37a", "#c4508f", "#8461d4", "#c9a20d", "#27a9cf", "#d9484f", "#7a9a2e", "#96684a"];
const MOST_MARKERS = 40;
const MOST_IN_LEGEND = 16;

function colour(index) {
  return COLOURS[index] ?? `hsl(${Math.round(index * 137.5) % 360}, 55%, 52%)`;
}

function themed(name) {
  return getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
}

/** Plotly reads tags in any text that it is given, so every name passes through here. */
function plain(text, most = Infinity) {
  const letters = [...text];
  const short = letters.length > most ? `${letters.slice(0, most - 1).join("")}…` : text;
  return short.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

/** An axis of names, whose points are `places(names)`. The names are only shown: "7" is not taken for a number. */
function nameAxis(names, more = {}) {
  const labelalias = Object.fromEntries(names.map((name, index) => [place(index), plain(name, 24)]));
  const range = more.reversed ? [names.length - 0.5, -0.5] : [-0.5, names.length - 0.5];
  const title = { text: more.title ?? "" };
  return { type: "category", categoryarray: places(names), labelalias, range, title, showgrid: false, ticks: "" };
}

function place(index) {
  return `#${index}`;
}

function places(names) {
  return names.map((_, index) => place(index));
}

function roundAxis(last) {
  return { title: { text: "Round" }, showgrid: false, tickformat: "d", ...(last <= 12 && { dtick: 1 }) };
}

function fractionAxis() {
  return { tickformat: ".0%", hoverformat: ".1%", range: [0, 1.04] };
}

/** It fits the curves, but does not blow a flat one's noise up to the whole height. */
function fittedAxis(traces, tickformat) {
  const last = traces[0]?.y.findLast((value) => value !== null) ?? 0.5;
  return { tickformat, hoverformat: ".1%", autorangeoptions: { include: [Math.max(last - 0.02, 0), Math.min(last + 0.02, 1)] } };
}

/** `points` are [round, value] pairs. A null value leaves a gap. */
function curve(name, points, line, more = {}) {
  const alone = (index) => points[index - 1]?.[1] == null && points[index + 1]?.[1] == null;
  return {
    type: "scatter",
    mode: "lines+markers",
    name: plain(name, 40),
    x: points.map(([round]) => round),
    y: points.map(([, value]) => value),
    line: { width: points.length > 150 ? 1.3 : 2, ...line },
    marker: { size: points.length <= MOST_MARKERS ? 5 : points.map((_, i) => 4 * alone(i)), opacity: 1, line: { width: 0 } },
    ...more,
  };
}

/** Cells from 0 to 1, where rows and columns are `places`. */
function heatMap(columns, rows, z, hovertext) {
  const gap = columns.length <= 60 && rows.length <= 60 ? 2 : 0;
  return {
    type: "heatmap", x: places(columns), y: places(rows), z, hovertext, hoverinfo: "text", hoverongaps: false,
    zmin: 0, zmax: 1, xgap: gap, ygap: gap,
    colorscale: [[0, "#edf3fc"], [0.5, "#86b0ec"], [1, "#1c4fa8"]],
    colorbar: { thickness: 8, outlinewidth: 0, tickformat: ".0%", dtick: 0.5, lenmode: "pixels", len: 110, y: 1, yanchor: "top" },
  };
}

/** What can be read on a heat map's cell. */
function inkOn(fraction) {
  return fraction > 0.6 ? "#ffffff" : "#1b2330";
}

function drawChart(node, { traces, layout = {}, height = 320 }) {
  const axis = (own) => ({
    gridcolor: themed("line"), linecolor: themed("line"), zeroline: false, automargin: true, ticklabelstandoff: 4, ...own,
  });
  const whole = {
    height,
    margin: { l: 8, r: 8, t: 24, b: 8 },
    paper_bgcolor: themed("card"),
    plot_bgcolor: themed("card"),
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: themed("faint") },
    hoverlabel: { bgcolor: themed("card"), bordercolor: themed("line"), font: { color: themed("ink") }, namelength: -1 },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
    modebar: { bgcolor: "transparent", color: themed("faint"), activecolor: themed("accent"), orientation: "v" },
    uirevision: "kept", // so that a new round leaves the reader's zoom alone
    ...layout,
    xaxis: axis(layout.xaxis),
    yaxis: axis(layout.yaxis),
  };
  // The buttons are named, as the usual ones include one that uploads the chart to its makers.
  const buttons = { modeBarButtons: [["toImage", "resetScale2d"]], displaylogo: false, showSendToCloud: false };
  node.style.height = `${height}px`;
  Plotly.react(node, traces, whole, { responsive: true, typesetMath: false, ...buttons });
}
