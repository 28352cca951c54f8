// One run at a glance.

function summarySection({ run, metric }) {
  const { events, users, items, first, last } = run.dataset;
  const facts = [
    run.inputs.log?.name,
    [counted(events, "event"), counted(users, "user"), counted(items, "item")].join(", "),
    `${day(first)} to ${day(last)}`,
    `protocol ${run.protocol}, candidates ${run.candidates}`,
  ];
  const toldNowhereElse = report.runs.length === 1 && run.scored ? report.comparison.warnings : [];
  const hidden = allSystems.filter((system) => !isShown(system));
  return section(
    "Summary",
    heading("h1", run.name, facts.filter(Boolean).join(" · ")),
    notice("Take care", [...run.warnings, ...toldNowhereElse]),
    hidden.length && el("div.hidden", el("span.muted", "Hidden:"), legend(hidden)),
    el("div.tiles", run.scored && leadOf(run) && scoreTiles(run, metric), sizeTiles(run)),
  );
}

function verdict(lead) {
  if (!excludesZero(lead)) return "Unclear";
  return lead.value > 0 ? "Ahead" : "Behind";
}

function scoreTiles(run, metric) {
  const lead = leadOf(run);
  const own = estimateOf(run.systems[lead], metric);
  const best = systemsOf(run).every(isShown) ? "its best rival" : "the best rival shown";
  const against = ({ system, estimate }) => {
    const caption = [verdict(estimate), interval(estimate, signed)].filter(Boolean).join(": ");
    return tile(`Against ${best}, ${system}`, signed(estimate.value), caption);
  };
  // A variant of the lead is an ablation, not a rival.
  const rival = leadsOver(run, lead, metric).find(({ system }) => !system.startsWith(`${lead}:`));
  return [
    tile(`${metricName(metric)} of ${lead}`, decimal(own.value), interval(own, decimal)),
    rival && against(rival),
  ];
}

function sizeTiles({ scored, scored_users, memory, lm }) {
  const tokens = counted(lm.prompt_tokens + lm.completion_tokens, "token");
  return [
    tile("Events scored", whole(scored), `From ${counted(scored_users, "user")}`),
    memory && tile("Notes in memory", whole(memory.notes), `With ${counted(memory.links, "link")}`),
    tile("Language model calls", whole(lm.calls), tokens),
  ];
}
