// One user's notes, links and list as they change, and the ways to change them.

const KINDS = ["purchase", "view", "cart", "dislike", "refund"];

/** `now` gives the server's time, since a browser's clock may be off. */
function userSection(now) {
  let [userId, kind] = [null, KINDS[0]];
  const [recent, title, notes, items] = [el("div.pills"), el("h3"), el("div.card"), el("div.card")];
  const outcome = Object.assign(el("p.outcome"), { role: "status" });
  const [who, what, wish] = [field("User id"), field("Item id"), field("Preference")];
  wish.input.placeholder = "no coffee, and under $20";

  const attempt = async (done, work) => {
    try {
      await work();
      fill(outcome, done);
    } catch (error) {
      fill(outcome, el("strong", "Not done: "), error.message);
    }
    await refresh();
  };
  const post = (path, record) => call("POST", path, { user_id: userId, timestamp: now(), ...record });
  const send = (item_id, kind) =>
    attempt(`Sent: ${kind} of ${item_id}.`, () => post("interactions", { item_id, kind }));
  const state = () =>
    attempt(`Stated: ${wish.input.value}`, async () => {
      await post("preferences", { text: wish.input.value });
      wish.input.value = "";
    });
  const remove = (note) =>
    attempt("The note is being removed.", () => post("preferences", { remove: note.id }));
  const forget = () => {
    if (!confirm(`Forget ${userId}? Their events and notes are erased for good.`)) return;
    fill(outcome, "Forgetting…");
    attempt(`Forgot ${userId}.`, () => call("DELETE", userPath(userId)));
  };

  const panel = el(
    "div.stack",
    el(
      "div.card",
      el("div.heading", title, button("button.action.danger", "Forget this user", forget)),
      form(
        "Send event",
        () => send(what.input.value, kind),
        what,
        choice("Kind", KINDS, kind, (picked) => (kind = picked)),
      ),
      form("State it", state, wish),
      outcome,
    ),
    el("div.grid", notes, items),
  );
  panel.hidden = true;

  const withActions = (key, node, ...buttons) => {
    node.lastChild.prepend(el("p.actions", buttons));
    return keyed(key, node);
  };
  const draw = (memory) => {
    const lanes = memory.notes.map((note, at) => ({
      note,
      number: at + 1,
      events: note.sources.toSorted((a, b) => a.timestamp - b.timestamp),
    }));
    const behind = (owner) =>
      owner.startsWith("user:") &&
      button("button.pill", "Show this user", () => choose(owner.slice("user:".length)));
    const reader = { userId, lanes, behind };
    const noteNode = (lane) =>
      withActions(
        lane.note.id,
        noteEntry(lane, reader),
        button("button.pill", "Remove this note", () => remove(lane.note)),
      );
    const itemNode = (item, at) =>
      withActions(
        item.item_id,
        itemEntry(item, at + 1, reader),
        KINDS.slice(0, -1).map((each) => button("button.pill", each, () => send(item.item_id, each))),
      );
    const versions = memory.notes.map((note) => [note.id, note.version]);
    const listed = memory.items.map((item) => [item.item_id, item.reason]);
    fill(title, `${userId}: ${counted(memory.events, "event")}, ${counted(lanes.length, "note")}`);
    refill(notes, [userId, versions], () => [
      heading("h3", "Notes and their links", !lanes.length && "This user has none."),
      lanes.map(noteNode),
    ]);
    refill(items, [userId, versions, listed], () => [
      heading("h3", "Their list, and why", !listed.length && "Send an event to begin it."),
      memory.items.map(itemNode),
    ]);
  };

  async function refresh() {
    const asked = userId;
    if (asked == null) return;
    const memory = await call("GET", `${userPath(asked)}/memory`).catch((error) => {
      if (error.status === 404) return { events: 0, notes: [], items: [] };
      fill(outcome, el("strong", "Cannot read this user: "), error.message);
    });
    if (memory && asked === userId) draw(memory);
  }

  const choose = (id) => {
    who.input.value = userId = id;
    panel.hidden = false;
    fill(outcome);
    draw({ events: 0, notes: [], items: [] });
    refresh();
  };
  const pill = (id) => keyed(id, button("button.pill", shortened(id, 40), () => choose(id)));
  const node = section(
    "User",
    heading("h2", "A user", "Give any id, or pick one who has just had an event."),
    form("Show", () => choose(who.input.value), who),
    recent,
    panel,
  );
  const show = (status) => {
    // They would move from under the pointer or the focus.
    if (!recent.matches(":hover, :focus-within")) {
      refill(recent, status.recent_users, () => status.recent_users.map(pill));
    }
    return refresh();
  };
  return { node, show };
}
