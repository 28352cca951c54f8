// One run's systems, their differences, and accuracy over time.

const HOLLOW = "With 95% intervals. A hollow marker's interval includes zero.";

function accuracySection({ run, metric }) {
  if (!run.scored) {
    return section(
      "Accuracy",
      el("p.empty", "No event was scored, so there is no accuracy to show."),
    );
  }
  return section(
    "Accuracy",
    run.drift &&
      heading("h2", "Accuracy", "After the change, over changed users and controls together."),
    legend(systemsOf(run)),
    el("div.grid", systemsCard(run, metric), differencesCard(run, metric)),
    periodsCard(run, metric),
    folded("Every metric", metricsTable(run, metric)),
  );
}

/** The lead's difference from each other system, the strongest of them first. */
function leadsOver(run, lead, metric) {
  const pairing = report.comparison.within_runs.find((each) => each.run === run.name);
  const own = (pairing?.differences ?? []).filter(
    (each) => each.system === lead && isShown(each.other_system),
  );
  const order = rankedSystems(run, metric);
  own.sort((a, b) => order.indexOf(a.other_system) - order.indexOf(b.other_system));
  return own.map(({ other_system: system, difference }) => ({
    label: system,
    system,
    estimate: estimateOf(difference, metric),
  }));
}

function systemsCard(run, metric) {
  const rows = rankedSystems(run, metric).map((system) => ({
    label: system,
    system,
    estimate: estimateOf(run.systems[system], metric),
  }));
  const [name, cutoff] = metric.split("@");
  const caption =
    name === "hr"
      ? `How often the next item was among the top ${cutoff}, with 95% intervals.`
      : `Hits in the top ${cutoff}, worth more the higher they rank, with 95% intervals.`;
  return card("Systems", caption, intervalChart(rows, metricName(metric), { differences: false }));
}

function differencesCard(run, metric) {
  const systems = shownOf(systemsOf(run));
  const lead = chosen("lead", systems, String, leadOf(run));
  const rows = leadsOver(run, lead, metric);
  if (!rows.length) return null;
  return el(
    "div.card",
    heading("h3", "Paired differences", HOLLOW, menu("Lead of", "lead", systems, lead)),
    intervalChart(rows, `Lead of ${lead} in ${metricName(metric)}`, { differences: true }),
  );
}

function periodsCard(run, metric) {
  const { periods } = run;
  if (!periods.length)
    return el("p.empty", "Too few scored events or times to show accuracy over time.");
  const when = dayOrMoment(periods.at(-1).last - periods[0].first);
  const points = (system) =>
    periods.map((period) => ({
      x: moment(period.middle),
      estimate: estimateOf(period.systems[system], metric),
      label: `${when(period.first)} to ${when(period.last)}`,
      caption: counted(period.events, "event"),
    }));
  const [systems, y] = [rankedSystems(run, metric), { title: metricName(metric) }];
  return card(
    "Accuracy over time",
    `${periods.length} periods with about as many scored events each. A band is a 95% interval.`,
    lineChart({ systems, lead: leadOf(run), points, x: { type: "date" }, y, height: 280 }),
  );
}

function metricsTable(run, order) {
  const best = (metric) => run.systems[rankedSystems(run, metric)[0]][metric];
  const cell = (system, metric) => {
    const estimate = estimateOf(run.systems[system], metric);
    return estimateCell(estimate, decimal, estimate.value > 0 && estimate.value === best(metric));
  };
  const row = (system) => [systemLabel(system), ...report.metrics.map((m) => cell(system, m))];
  return table(["System", ...report.metrics.map(metricName)], rankedSystems(run, order).map(row));
}
