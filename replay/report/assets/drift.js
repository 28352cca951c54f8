// A drift experiment: who followed the planted change, what they kept, and the detector's scores.

const SCENARIOS = {
  abrupt: "Each continues as a partner with distant tastes.",
  gradual: "Each moves to distant tastes over several events.",
  recurring: "Each returns to an old interest.",
  excursion: "Each makes a short detour, which should not erase the old taste.",
  noise: "Part of their history is fake.",
  none: "Nothing was planted, so the two groups should not differ.",
};

const SCALES = [
  {
    name: "HR@10",
    caption: `Solid: changed users. Dashed: controls. Each point has ${FEWEST_EVENTS}+ events.`,
    group: "changed",
    format: decimal,
    y: { title: "HR@10" },
  },
  {
    name: "Share of controls",
    caption: `Dotted: recovered. Each point has ${FEWEST_EVENTS}+ control hits.`,
    group: "ratio",
    format: percent,
    y: { title: "Of the controls' HR@10", tickformat: ".0%" },
  },
];
let [chosenScale] = SCALES;

const TABLE_CAPTION = "HR@10 after the change, with 95% intervals. A dash: too little to tell.";

const driftSteps = (run) => Object.values(run.drift?.systems ?? {})[0]?.curve ?? [];
const hasCurves = (run) => driftSteps(run).some((step) => step.changed_events >= FEWEST_EVENTS);

function driftSection({ run }) {
  if (!run.drift) return null;
  const { scenario, change_at, changed_users, control_users, detector } = run.drift;
  const caption =
    `${counted(changed_users, "changed user")} from ${day(change_at)}, beside ` +
    `${counted(control_users, "control")}. ${SCENARIOS[scenario.name]} ` +
    `Here ${recoveryInWords(run)}.`;
  const curves = () => [
    legend(Object.keys(run.drift.systems)),
    el(
      "div.grid",
      recoveryCard("Recovery", () => recoveryChart(run, 320)),
      card(
        "What was kept of the old interest",
        "Recommendations nearer the old taste than the partner's. Dashed: controls.",
        stepChart(run, "kept", {
          group: "changed",
          format: percent,
          height: 320,
          y: { title: "Share of the top ten", tickformat: ".0%" },
        }),
      ),
    ),
  ];
  return section(
    "Drift",
    heading("h2", `Drift: ${scenario.name}`, caption),
    hasCurves(run)
      ? curves()
      : el("p.empty", "Too few events were scored to draw recovery curves."),
    run.scored && card("By system", TABLE_CAPTION, recoveryTable(run)),
    detector && [
      heading(
        "h3",
        "The drift detector",
        "By users with an alarm after the change, with 95% intervals.",
      ),
      detectorTiles(detector),
    ],
  );
}

/** `draw` makes the card's charts, on the scale that is chosen. */
function recoveryCard(title, draw) {
  const node = el("div.card");
  const [words, body] = [el("span"), el("div.stack")];
  const show = (scale) => {
    chosenScale = scale;
    fill(words, scale.caption);
    fill(body, draw());
  };
  show(chosenScale);
  const menu = choice("Show", SCALES, chosenScale, show, (scale) => scale.name);
  return fill(node, heading("h3", title, words, menu), body);
}

function recoveryChart(run, height) {
  const goal = chosenScale.group === "ratio" ? run.drift.scenario.recovered_at : null;
  return stepChart(run, "accuracy", { ...chosenScale, goal, height });
}

function stepChart(run, measure, { group, ...style }) {
  const steps = driftSteps(run);
  const labels = steps.map(({ since }, at) => (at === steps.length - 1 ? `${since}+` : `${since}`));
  const events = (step, part) => (part === "control" ? step.control_events : step.changed_events);
  const support = (step, part) =>
    part === "ratio"
      ? Math.min(step.changed_events, Math.round(step.control_events * step.accuracy.control.value))
      : events(step, part);
  const of = (part) => (system) =>
    run.drift.systems[system].curve.flatMap((step, at) => {
      const caption = `${labels[at]} since the change; ${counted(events(step, part), "event")}`;
      return support(step, part) < FEWEST_EVENTS
        ? []
        : { x: at, estimate: step[measure][part], caption };
    });
  const last = steps.findLastIndex(
    (s) => Math.max(s.changed_events, s.control_events) >= FEWEST_EVENTS,
  );
  return lineChart({
    systems: Object.keys(run.drift.systems),
    lead: run.lead,
    points: of(group),
    controls: group === "changed" && of("control"),
    x: labelledAxis(labels.slice(0, last + 1), {
      title: "Events seen since the change",
      tickangle: 0,
    }),
    ...style,
  });
}

/** From the same figures as the system's row in the table. */
function recoveryInWords({ drift, lead }) {
  const { drop, events_to_recover, finding } = drift.systems[lead];
  if (!finding) return `the drop of ${lead} is not shown, as an earlier release measured it`;
  if (finding === "too_few") return `${lead} has too few users or hits to measure a drop`;
  const size = withInterval(drop, percent);
  if (finding === "no_clear_drop") return `${lead} shows no clear drop: ${size}`;
  const fall =
    drop.ci95[0] > 0
      ? `drops ${size} at the change`
      : `shows no clear drop at the change, ${size}, but dips later`;
  const goal = `${percent(drift.scenario.recovered_at)} of the controls`;
  const back =
    finding === "recovered"
      ? `is at ${goal} after ${counted(events_to_recover.value, "event")}`
      : `is not seen back at ${goal}`;
  return `${lead} ${fall}, and ${back}`;
}

function recoveryCell({ finding, events_to_recover }) {
  const events = (count) => (count == null ? "not seen" : whole(count));
  if (finding === "recovered") return estimateCell(events_to_recover, events);
  return { no_clear_drop: "no clear drop", not_recovered: "not seen" }[finding] ?? "–";
}

function recoveryTable(run) {
  const { systems, scenario } = run.drift;
  const [first] = Object.keys(systems);
  const row = ([system, { accuracy, behind_first, drop, kept }]) => [
    systemLabel(system),
    estimateCell(accuracy.changed, decimal),
    estimateCell(accuracy.control, decimal),
    estimateCell(accuracy.difference, signed),
    system === first ? "" : estimateCell(behind_first, signed),
    estimateCell(drop, percent),
    recoveryCell(systems[system]),
    estimateCell(kept.changed, percent),
    estimateCell(kept.control, percent),
  ];
  const columns = [
    "System",
    "Changed users",
    "Controls",
    "Changed less controls",
    `Lead of ${first}`,
    "Drop at the change",
    `Events to regain ${percent(scenario.recovered_at)}`,
    "Old interest kept",
    "Old interest in controls",
  ];
  const rows = Object.entries(systems);
  rows.sort(([, a], [, b]) => b.accuracy.changed.value - a.accuracy.changed.value);
  return table(columns, rows.map(row));
}

function detectorTiles(detector) {
  const scores = [
    ["Precision", detector.precision, percent],
    ["Recall", detector.recall, percent],
    ["Delay, in events", detector.delay_events, tenths],
    ["Controls with a false alarm", detector.false_alarms, percent],
    ["False alarms per 100 events", detector.false_alarms_per_100_events, hundredths],
  ];
  const show = ([label, score, format]) =>
    tile(label, format(score.value), interval(score, format));
  return el("div.tiles", scores.map(show));
}
