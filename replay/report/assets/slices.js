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
  const highs = (system) => drawn.map((slice) => estimateOf(slice.systems[system], metric).ci95[1]);
  const top = () => 1.05 * Math.max(0.01, ...shownOf(systems).flatMap(highs));
  const panel = ([key, slices]) => {
    const [title, caption] = SLICINGS.get(key) ?? [`By ${key}`];
    const small = slices.filter((s) => !isDrawn(s)).map((s) => `${s.label} (${s.events})`);
    return card(
      title,
      caption,
      sliceChart(slices.filter(isDrawn), systems, metric, title, top),
      small.length && el("p.small.muted", `Too few events to draw: ${small.join(", ")}.`),
    );
  };
  const caption = `${metricName(metric)} with 95% intervals. Under each group is its number of events.`;
  return section(
    "Slices",
    heading("h2", "Slices", caption),
    legend(systems),
    el("div.grid.thirds", slicings.map(panel)),
  );
}

function sliceChart(slices, systems, metric, title, top) {
  const trace = (system, place, shown) => {
    const estimates = slices.map((slice) => estimateOf(slice.systems[system], metric));
    const shift = (0.72 * (place + 0.5)) / shown.length - 0.36;
    const caption = (slice) => `${slice.label}: ${counted(slice.events, "event")}`;
    return {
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
    fillcolor: "rgba(90, 105, 118, 0.06)",
    line: { width: 0 },
    layer: "below",
  });
  const node = chart(title, 300, (width) => {
    const room = Math.floor((width - 40) / slices.length / (CHARACTER_PIXELS - 1));
    const label = ({ label, events }) => {
      const lines = wrapped(shortened(label, 2 * room), room).map(literal);
      return [
        ...lines.map((line) => `<span style="color:${INK}">${line}</span>`),
        whole(events),
      ].join("<br>");
    };
    const ticks = { ticktext: slices.map(label), tickangle: 0, tickfont: { size: 11 } };
    return {
      traces: shownOf(systems).map(trace),
      x: labelledAxis(
        slices.map((slice) => slice.label),
        { ...ticks, ticklabelstandoff: 4 },
      ),
      y: { range: [0, top()], nticks: 7 },
      margin: { l: 40, r: 0, t: 8, b: 56 },
      shapes: slices.map(stripe),
    };
  });
  node.classList.add("lines");
  return node;
}
