// Accuracy in groups of the scored events.

const SLICINGS = new Map([
  ["drift", ["By natural drift", "How far the halves of the user's history differ."]],
  ["activity", ["By user activity", "How many items the user had before."]],
  ["item_age", ["By item age", "The time since the item's first event."]],
  ["feedback", ["By rating", "On events that were rated low, a lower score is better."]],
  ["kind", ["By kind of event", "The commonest kinds."]],
  ["repeat", ["By repeat", "Whether the user had the item before."]],
]);

function slicesSection({ run, metric }) {
  const isDrawn = (slice) => slice.events >= FEWEST_EVENTS;
  const slicings = Object.entries(run.slices).filter(([, slices]) => slices.some(isDrawn));
  if (!slicings.length) return null;
  const drawn = slicings.flatMap(([, slices]) => slices.filter(isDrawn));
  const systems = rankedSystems(run, metric);
  // One scale for every panel, which follows the systems that are shown.
  const highs = (system) => drawn.map((slice) => slice.systems[system].ci95[metric][1]);
  const top = () => 1.05 * Math.max(0.01, ...systems.flatMap(highs));
  const scope = `${metricName(metric)} with 95% intervals. Under each group is its number of events.`;
  const panel = ([key, slices]) => {
    const [title, caption] = SLICINGS.get(key) ?? [`By ${key}`];
    const small = slices.filter((s) => !isDrawn(s)).map((s) => `${s.label} (${s.events})`);
    const node = card(
      title,
      caption,
      sliceChart(slices.filter(isDrawn), systems, metric, top),
      small.length && el("p.small.muted", `Too few events to draw: ${small.join(", ")}.`),
    );
    return aboutRun(keyed(key, node), run, scope);
  };
  return section(
    "Slices",
    heading("h2", "Slices", scope),
    legend(systemsOf(run)),
    el("div.grid.thirds", slicings.map(panel)),
  );
}

function sliceChart(slices, systems, metric, top) {
  const trace = (system, place, shown) => {
    const estimates = slices.map((slice) => estimateOf(slice.systems[system], metric));
    const shift = (0.72 * (place + 0.5)) / shown.length - 0.36;
    const caption = (slice) => `${slice.label}: ${counted(slice.events, "event")}`;
    return {
      name: literal(shortened(system, 40)),
      x: slices.map((_, at) => at + shift),
      y: estimates.map((estimate) => estimate.value),
      hovertext: slices.map((s, at) =>
        hover(system, withInterval(estimates[at], decimal), caption(s)),
      ),
      mode: "markers",
      marker: systemMarker(system, slices.length * shown.length > 28 ? 7 : 9),
      error_y: errorBars(estimates, colourOf(system)),
      cliponaxis: false,
    };
  };
  const stripe = (_, at) => ({
    type: "rect",
    x0: at - 0.46,
    x1: at + 0.46,
    yref: "paper",
    y0: 0,
    y1: 1,
    fillcolor: themed("paper"),
    line: { width: 0 },
    layer: "below",
  });
  const draw = (width) => {
    const room = Math.floor((width - 56) / slices.length / (CHARACTER_PIXELS - 1));
    const label = ({ label, events }) => {
      const lines = wrapped(shortened(label, 2 * room), room).map(literal);
      return [
        ...lines.map((line) => `<span style="color:${themed("ink")}">${line}</span>`),
        whole(events),
      ].join("<br>");
    };
    const ticks = { ticktext: slices.map(label), tickangle: 0, tickfont: { size: 11 } };
    return {
      traces: systems.map(trace),
      x: labelledAxis(
        slices.map((slice) => slice.label),
        { ...ticks, ticklabelstandoff: 4 },
      ),
      y: { title: metricName(metric), range: [0, top()], nticks: 7 },
      margin: { l: 56, r: 0, t: 8, b: 56 },
      shapes: slices.map(stripe),
    };
  };
  const cell = (system) => (slice) => estimateCell(estimateOf(slice.systems[system], metric), decimal);
  const row = (system) => [systemLabel(system), ...slices.map(cell(system))];
  return chart(metricName(metric), 300, draw, {
    figures: () => table(["System", ...slices.map((slice) => slice.label)], systems.map(row)),
    lack: () => !systems.length && ALL_HIDDEN,
  });
}
