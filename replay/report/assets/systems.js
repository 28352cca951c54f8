// A system has one colour and one marker throughout, so that colour is never the only cue.
// The colours are Okabe and Ito's, then Paul Tol's: both sets are made for colour-blind readers.

const COLOURS = [
  "#0072b2",
  "#8c959d",
  "#e69f00",
  "#009e73",
  "#cc79a7",
  "#d55e00",
  "#56b4e9",
  "#332288",
  "#882255",
  "#999933",
  "#222222",
  "#44aa99",
  "#aa4499",
];
// Plotly's name for a marker, and its outline for a legend.
const MARKERS = [
  ["circle", "M0 6a6 6 0 1 0 12 0a6 6 0 1 0-12 0"],
  ["square", "M1 1h10v10H1z"],
  ["triangle-up", "M6 0l6 11H0z"],
  ["diamond", "M6 0l6 6l-6 6l-6-6z"],
  ["triangle-down", "M0 1h12L6 12z"],
  ["cross", "M4 0h4v4h4v4H8v4H4V8H0V4h4z"],
  ["triangle-left", "M11 0v12L0 6z"],
  ["triangle-right", "M1 0v12l11-6z"],
  ["hourglass", "M1 1h10L1 11h10z"],
  ["bowtie", "M1 1v10L11 1v10z"],
];
// These look the same in every report.
const USUAL_SYSTEMS = ["tidemem", "popularity", "trending", "item-knn", "recent", "star"];

const systemsOf = (run) => Object.keys(run.systems);
const allSystems = [...new Set(report.runs.flatMap(systemsOf))];
const styleOrder = [...new Set([...USUAL_SYSTEMS, ...allSystems])];

/** The console meets its systems only as an experiment names them. */
const styleOf = (system) =>
  styleOrder.includes(system) ? styleOrder.indexOf(system) : styleOrder.push(system) - 1;
const colourOf = (system) => COLOURS[styleOf(system) % COLOURS.length];
const markerOf = (system) => MARKERS[styleOf(system) % MARKERS.length];

function systemMarker(system, size) {
  const symbol = markerOf(system)[0];
  const line = { color: "#fff", width: 0.5 };
  const grown = symbol.startsWith("triangle") ? size + 2 : size; // Plotly draws these small
  return { color: colourOf(system), symbol, size: grown, line };
}

function systemLabel(system) {
  const shape = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const [icon, outline] = [shape("svg"), shape("path")];
  icon.setAttribute("viewBox", "0 0 12 12");
  outline.setAttribute("d", markerOf(system)[1]);
  outline.setAttribute("fill", colourOf(system));
  return el("span.system", fill(icon, outline), system);
}

/** The best first. */
function rankedSystems(run, metric) {
  return systemsOf(run).sort((a, b) => run.systems[b][metric] - run.systems[a][metric]);
}

const hiddenSystems = new Set();
const shownOf = (systems) => systems.filter((system) => !hiddenSystems.has(system));

/** Buttons that hide a system from every chart that has a legend, and bring it back. */
function legend(systems) {
  const toggle = (system) => {
    const node = button("button", systemLabel(system), () => {
      if (!hiddenSystems.delete(system)) hiddenSystems.add(system);
      for (const each of document.querySelectorAll(".legend button, .chart.lines")) each.draw();
    });
    node.title = "Hide or show this system";
    node.draw = () => (node.ariaPressed = String(!hiddenSystems.has(system)));
    node.draw();
    return node;
  };
  return el("div.legend", systems.map(toggle));
}
