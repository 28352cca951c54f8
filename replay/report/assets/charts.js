// The one place that calls Plotly.

const themed = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const [INK, MUTED] = [themed("ink"), themed("muted")];
const FONT = { family: getComputedStyle(document.body).fontFamily, size: 12 };
const CHARACTER_PIXELS = 7;
const CONFIG = {
  displaylogo: false,
  modeBarButtons: [["toImage"]],
  toImageButtonOptions: { filename: "tidemem-chart", scale: 2 },
  typesetMath: false,
};

/** Plotly reads tags and entities in every label, so whatever a run supplies goes through this. */
function literal(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

/** For `hovertext`, which unlike `hovertemplate` leaves `%{x}` alone. */
function hover(title, ...lines) {
  const [first, ...rest] = [title, ...lines].filter(Boolean).map((l) => literal(shortened(l, 64)));
  return [`<b>${first}</b>`, ...rest].join("<br>");
}

function axis(more) {
  const plain = { fixedrange: true, automargin: true, zeroline: false, gridcolor: themed("line") };
  const title = more.title ? { title: { text: literal(more.title), font: FONT, standoff: 8 } } : {};
  return { ...plain, ...more, ...title };
}

/** Labels at 0, 1, 2 and so on. A category axis would merge labels that are alike. */
function labelledAxis(labels, more) {
  const ticks = { tickvals: labels.map((_, at) => at), ticktext: labels.map(literal) };
  return { ...ticks, showgrid: false, range: [-0.5, labels.length - 0.5], ...more };
}

/** Labelled rows from the top down, whose labels take at most `pixels`. */
function rowAxis(labels, pixels) {
  const fitted = labels.map((label) => shortened(label, Math.floor(pixels / CHARACTER_PIXELS)));
  const range = [labels.length - 0.5, -0.5];
  return labelledAxis(fitted, { range, tickfont: { color: INK }, ticklabelstandoff: 8 });
}

function errorBars(estimates, color, more) {
  const reach = (side, sign) =>
    estimates.map(({ value, ci95 }) => (ci95[side] == null ? 0 : sign * (ci95[side] - value)));
  return { array: reach(1, 1), arrayminus: reach(0, -1), color, thickness: 1.5, width: 0, ...more };
}

const GUIDE = { type: "line", line: { color: MUTED, width: 1.2, dash: "dot" } };
const upright = (x) => ({ ...GUIDE, x0: x, x1: x, yref: "paper", y0: 0, y1: 1 });
const level = (y) => ({ ...GUIDE, y0: y, y1: y, xref: "paper", x0: 0, x1: 1 });

// One chart at a time, the nearest to the window first, so that a long page stays responsive.
const waitingCharts = new Set();

function drawSoon(node) {
  if (!waitingCharts.size) setTimeout(drawNext);
  waitingCharts.add(node);
  node.ariaBusy = "true";
}

function drawNext() {
  const distance = (node) => Math.abs(node.getBoundingClientRect().top - innerHeight / 2);
  const [node] = [...waitingCharts].sort((a, b) => distance(a) - distance(b));
  waitingCharts.delete(node);
  if (waitingCharts.size) setTimeout(drawNext);
  if (node.clientWidth) plot(node, node.figure(node.clientWidth));
  node.ariaBusy = "false";
}

function plot(node, { traces, x, y, ...more }) {
  const font = { ...FONT, color: themed("ink") };
  const layout = {
    width: node.clientWidth,
    height: node.clientHeight,
    font: { ...FONT, color: themed("muted") },
    paper_bgcolor: themed("card"),
    plot_bgcolor: themed("card"),
    margin: { l: 8, r: 8, t: 8, b: 8 },
    showlegend: false,
    dragmode: false,
    hovermode: "closest",
    hoverlabel: { bgcolor: themed("card"), bordercolor: themed("edge"), font, align: "left" },
    xaxis: axis(x),
    yaxis: axis(y),
    ...more,
  };
  Plotly.react(
    node,
    traces.map((trace) => ({ hoverinfo: "text", ...trace })),
    layout,
    CONFIG,
  );
}

const chartSizes = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (target.isConnected) {
      target.draw();
    } else {
      chartSizes.unobserve(target);
      Plotly.purge(target);
    }
  }
});

/** Drawn once it has a width, and again when that changes: `figure(width)` says what to draw. */
function chart(description, height, figure) {
  const node = el("div.chart");
  Object.assign(node, { role: "img", ariaLabel: description, ariaBusy: "true" });
  Object.assign(node, { figure, draw: () => drawSoon(node) });
  node.style.height = `${height}px`;
  chartSizes.observe(node);
  return node;
}
