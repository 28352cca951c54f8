// The shapes that several sections draw.

const ROW_PIXELS = 32;
const FEWEST_EVENTS = 10; // behind a point; with fewer it is mostly chance, and is not drawn
const BANDS_UP_TO = 3; // systems; more bands than that hide the lines
const ALL_HIDDEN = "The systems that this would show are hidden.";

/** A row `{label, system, estimate}` for each estimate: a bar from zero, or a difference's dot. */
function intervalChart(rows, title, { differences }) {
  const format = differences ? signed : decimal;
  const trace = ({ label, system, estimate }, at) => {
    const hovertext = hover(label, withInterval(estimate, format));
    const point = { x: [estimate.value], y: [at], hovertext };
    if (!differences) {
      const error_x = errorBars([estimate], themed("ink"), { width: 3, thickness: 1.2 });
      const marker = { color: colourOf(system) };
      return { ...point, type: "bar", orientation: "h", width: 0.6, marker, error_x };
    }
    const marker = systemMarker(system, 11);
    if (!excludesZero(estimate)) {
      Object.assign(marker, { color: themed("card"), size: 10, line: { color: marker.color, width: 1.5 } });
    }
    const error_x = errorBars([estimate], colourOf(system), { thickness: 2 });
    return { ...point, mode: "markers", marker, error_x };
  };
  const bounds = rows.flatMap(({ estimate }) => [estimate.value, ...estimate.ci95]);
  const [low, high] = [Math.min(0, ...bounds), Math.max(0, ...bounds)];
  const room = 0.05 * (high - low) || 0.01;
  const draw = (width) => {
    const wide = width > 500;
    const figure = ({ estimate }, at) => ({
      text:
        `<span style="color:${themed("ink")}"><b>${format(estimate.value)}</b></span>` +
        (wide ? `  <span style="font-size:11px">${interval(estimate, format)}</span>` : ""),
      xref: "paper",
      x: 1,
      xanchor: "left",
      xshift: 6,
      y: at,
      showarrow: false,
    });
    return {
      traces: rows.map(trace),
      x: {
        title,
        range: [differences ? low - room : 0, high + room],
        nticks: wide ? 6 : 4,
        tickangle: 0,
      },
      y: rowAxis(
        rows.map((row) => row.label),
        0.45 * width,
      ),
      margin: { l: 8, r: differences ? (wide ? 178 : 68) : wide ? 144 : 54, t: 4, b: 48 },
      annotations: rows.map(figure),
      shapes: differences ? [upright(0)] : [],
      barmode: "overlay",
    };
  };
  const cells = ({ label, estimate }) => [label, estimateCell(estimate, format)];
  return chart(title, 52 + ROW_PIXELS * rows.length, draw, {
    figures: () => table(["System", title], rows.map(cells)),
    lack: () => !rows.length && ALL_HIDDEN,
  });
}

const isMeasured = (step) => step?.estimate.value != null;

/** The runs of neighbouring steps that have an interval. */
function stretches(steps) {
  const found = [[]];
  for (const step of steps) {
    if (isMeasured(step) && !step.estimate.ci95.includes(null)) found.at(-1).push(step);
    else found.push([]);
  }
  return found.filter((stretch) => stretch.length);
}

/** A band for each stretch, and a bar for a step that stands alone. */
function bands(system, steps) {
  return stretches(steps).map((stretch) => {
    const [x, estimates] = [stretch.map((step) => step.x), stretch.map((step) => step.estimate)];
    const plain = { mode: "none", hoverinfo: "skip" };
    if (stretch.length === 1) {
      const error_y = errorBars(estimates, `${colourOf(system)}44`, { thickness: 8 });
      return { ...plain, mode: "lines", x, y: [estimates[0].value], error_y };
    }
    const side = (at) => estimates.map(({ ci95 }) => ci95[at]);
    return {
      ...plain,
      x: [...x, ...x.toReversed()],
      y: [...side(0), ...side(1).reverse()],
      fill: "toself",
      fillcolor: `${colourOf(system)}2a`,
    };
  });
}

/**
 * A line for each system. `points(system)` gives `{x, label, estimate, caption}` for each step, and
 * `controls(system)` the same for a dashed line. A step with no value is a gap. The lead has its
 * controls and its band; all do if few are shown. `goal` is a height to mark, and `tooFew` is said
 * if no step has a value.
 */
function lineChart({ systems, lead, points, controls, goal, x, y, height, tooFew, ...more }) {
  const { format = decimal } = more;
  const line = (name, steps, style) => ({
    name: steps.some(isMeasured) ? literal(shortened(name, 40)) : "",
    x: steps.map((step) => step.x),
    y: steps.map((step) => step.estimate.value),
    hovertext: steps.map((step) =>
      hover(name, withInterval(step.estimate, format), step.label, step.caption),
    ),
    mode: "lines+markers",
    cliponaxis: false,
    ...style,
  });
  const dashed = (system) =>
    line(`${system}, controls`, controls(system), {
      line: { color: colourOf(system), width: 1.8, dash: "dash" },
      marker: { color: themed("card"), size: 5, line: { color: colourOf(system), width: 1.2 } },
    });
  const solid = (system) =>
    line(system, points(system), {
      line: { color: colourOf(system), width: system === lead ? 3 : 1.5 },
      marker: systemMarker(system, system === lead ? 9 : 8),
      legendrank: systems.indexOf(system),
    });
  const leadLast = systems.toSorted((a, b) => (a === lead) - (b === lead)); // so it lies on top
  const full = leadLast.filter((system) => system === lead || systems.length <= BANDS_UP_TO);
  const draw = () => ({
    traces: [
      ...full.flatMap((system) => bands(system, points(system))),
      ...(controls ? full.map(dashed) : []),
      ...leadLast.map(solid),
    ],
    x: { showgrid: false, ticklabelstandoff: 4, ...x },
    y: { rangemode: "tozero", ticklabelstandoff: 4, nticks: 7, ...y },
    margin: { l: 58, r: 8, t: 8, b: 48 }, // ample, as Plotly draws anew each time it widens one
    shapes: goal ? [level(goal)] : [],
  });
  const row = (name, steps) => [name, ...steps.map((step) => estimateCell(step.estimate, format))];
  const rows = (system) => [
    row(systemLabel(system), points(system)),
    ...(controls ? [row(el("span.prompt", "controls"), controls(system))] : []),
  ];
  const columns = () => points(systems[0]).map(({ label }) => label);
  const hasPoints = (system) => points(system).some(isMeasured);
  return chart(y.title, height, draw, {
    figures: () => table([x.title ?? "System", ...columns()], systems.flatMap(rows)),
    lack: () => (systems.length ? !systems.some(hasPoints) && tooFew : ALL_HIDDEN),
  });
}
