// The memory explorer: a user's notes, their links, and the events behind each recommendation.

let chosenUser = report.explorer?.users[0];

function explorerSection({ run }, chooseRun) {
  if (!chosenUser) return null;
  const explored = report.runs.find((each) => each.name === report.explorer.run);
  if (run !== explored) {
    const link = button("button.link", explored.name, () => chooseRun(explored));
    const words = el("p.empty", "This report explores the memory of one run: ", link);
    return section("Memory", heading("h2", "Memory explorer"), words);
  }
  const body = el("div.stack");
  const { users } = report.explorer;
  const pills = users.map((user) =>
    button("button.pill", shortened(user.explanation.user_id, 40), () => show(user)),
  );
  const show = (user) => {
    chosenUser = user;
    pills.forEach((pill, at) => (pill.ariaPressed = String(users[at] === user)));
    fill(body, userCards(user, run));
  };
  show(chosenUser);
  const caption =
    `${users.length} of ${counted(run.dataset.users, "user")}, as the log left them. ` +
    `Writer: ${run.memory.writer}.`;
  return section("Memory", heading("h2", "Memory explorer", caption), el("div.pills", pills), body);
}

function userCards(user, run) {
  const { user_id, events, notes, items } = user.explanation;
  const [lanes, marked] = [lanesOf(user), new Set()];
  const timeline = timelineChart(user, lanes, run.drift?.change_at, marked);
  const entries = items.map((item, at) => itemEntry(item, at + 1, user_id, lanes));
  entries.forEach((node, at) => {
    node.ontoggle = () => {
      marked.clear();
      const open = items[entries.findIndex((each) => each.open)];
      for (const note of open?.notes ?? []) marked.add(note.id);
      timeline.draw();
    };
    node.open = at === 0;
  });
  const noteEntries = lanes.filter((lane) => lane.note).map((lane) => noteEntry(lane, user_id));
  const latest = lanes.findIndex((lane) => lane.note === notes[0]);
  if (notes.length) noteEntries[latest].open = true;
  const cut = user.earlier_feedings
    ? ` ${counted(user.earlier_feedings, "earlier event")} left out.`
    : "";
  return [
    card(
      `${user_id}: ${counted(events, "event")} became ${counted(notes.length, "note")}`,
      "A dot is an event that fed the note, and a thicker line is a note that is stronger now. " +
        `Orange notes lie behind the open recommendation.${cut}`,
      timeline,
    ),
    el(
      "div.grid",
      card("Notes and their links", !notes.length && "This user has none.", noteEntries),
      card("Recommendations, and why", !items.length && "No item is left to recommend.", entries),
    ),
  ];
}
