// What language models were asked, and what that bought.

const USAGE = [
  "calls",
  "cached",
  "prompt_tokens",
  "completion_tokens",
  "invalid",
  "failures",
  "over_budget",
];

function spent(run, system, field) {
  return Object.values(run.lm_usage[system] ?? {}).reduce((sum, usage) => sum + usage[field], 0);
}

// Cached replies count, or a rerun would seem to need no model.
const callsPerEvent = (run, system) =>
  (spent(run, system, "calls") + spent(run, system, "cached")) / run.dataset.events;

function spendSection({ run, metric }) {
  const spenders = systemsOf(run).filter((system) => USAGE.some((f) => spent(run, system, f)));
  if (!spenders.length) return null;
  const models = Object.entries(run.models).map(([role, name]) => `${name} for ${role}`);
  return section(
    "LM spend",
    heading("h2", "Language model spend", `Models: ${models.join(", ")}.`),
    el(
      "div.grid",
      card("Tokens", "Solid: prompts. Faint: completions.", tokensChart(run, shownOf(spenders))),
      run.scored && valueCard(run, metric),
    ),
    folded("By system and prompt", usageTable(run, shownOf(spenders))),
  );
}

function tokensChart(run, systems) {
  const bars = (field, opacity) => ({
    type: "bar",
    orientation: "h",
    width: 0.6,
    x: systems.map((system) => spent(run, system, field)),
    y: systems.map((_, at) => at),
    marker: { color: systems.map(colourOf), opacity },
    hovertext: systems.map((s) =>
      hover(s, `${whole(spent(run, s, field))} ${field.replace("_", " ")}`),
    ),
  });
  const draw = (width) => ({
    traces: [bars("prompt_tokens", 1), bars("completion_tokens", 0.4)],
    x: { title: "Tokens", rangemode: "nonnegative" },
    y: rowAxis(systems, 0.36 * width),
    barmode: "stack",
  });
  const row = (system) => [
    systemLabel(system),
    ...["prompt_tokens", "completion_tokens"].map((field) => whole(spent(run, system, field))),
  ];
  return chart("Tokens by system", 52 + 1.5 * ROW_PIXELS * systems.length, draw, {
    figures: () => table(["System", "Prompts", "Completions"], systems.map(row)),
    lack: () => !systems.length && ALL_HIDDEN,
  });
}

/** With the runs that are comparable, so that several budgets make a curve. */
function valueCard(current, metric) {
  const runs = report.runs.filter((run) => current.comparable_runs.includes(run.name));
  const points = runs.flatMap((run) =>
    shownOf(systemsOf(run)).map((system) => ({ run, system, rate: callsPerEvent(run, system) })),
  );
  const free = [...new Set(points.filter(({ rate }) => !rate).map(({ system }) => system))];
  const powers = points.filter(({ rate }) => rate).map(({ rate }) => Math.log10(rate));
  // A log scale has no zero, so "none" stands one step below the least.
  const none = Math.floor(Math.min(0, ...powers)) - 1;
  const steps = Math.ceil(Math.max(none + 1, ...powers)) - none;
  const label = (_, at) => (at ? String(Number(`1e${none + at}`)) : "none");
  const perEvent = (rate) => String(Number(rate.toPrecision(2)));
  const trace = ({ run, system, rate }, at) => {
    const estimate = estimateOf(run.systems[system], metric);
    const calls = `${perEvent(rate)} calls per event`;
    const apart = 0.7 * ((free.indexOf(system) + 0.5) / free.length - 0.5);
    return {
      name: literal(shortened(system, 40)),
      showlegend: at === points.findIndex((point) => point.system === system),
      x: [rate ? Math.log10(rate) - none : apart],
      y: [estimate.value],
      hovertext: hover(system, withInterval(estimate, decimal), calls, run.name),
      mode: "markers",
      marker: systemMarker(system, 11),
      error_y: errorBars([estimate], colourOf(system)),
      cliponaxis: false,
    };
  };
  const draw = () => ({
    traces: points.map(trace),
    x: labelledAxis(Array.from({ length: steps + 1 }, label), {
      title: "Calls per event of the log",
    }),
    y: { title: metricName(metric), rangemode: "tozero" },
  });
  const row = ({ run, system, rate }) => [
    systemLabel(system),
    run.name,
    perEvent(rate),
    estimateCell(estimateOf(run.systems[system], metric), decimal),
  ];
  const node = chart(`${metricName(metric)} against calls per event`, 240, draw, {
    figures: () => table(["System", "Run", "Calls per event", metricName(metric)], points.map(row)),
    lack: () => !points.length && ALL_HIDDEN,
  });
  const scope = runs.length > 1 ? `In ${runs.length} comparable runs. ` : "";
  const systems = [...new Set(runs.flatMap(systemsOf))];
  return card(
    "Accuracy against spend",
    `${scope}Cached replies count as calls.`,
    legend(systems),
    node,
  );
}

function usageTable(run, systems) {
  const rows = systems.flatMap((system) => [
    [
      el("b", systemLabel(system)),
      ...USAGE.map((field) => el("b", whole(spent(run, system, field)))),
    ],
    ...Object.entries(run.lm_usage[system]).map(([prompt, usage]) => [
      el("span.prompt", prompt),
      ...USAGE.map((field) => whole(usage[field])),
    ]),
  ]);
  const name = (field) => field[0].toUpperCase() + field.slice(1).replace("_", " ");
  return table(["System", ...USAGE.map(name)], rows);
}
