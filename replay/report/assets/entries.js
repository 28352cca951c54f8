// A note and a recommendation, each as an entry that opens to show what lies behind it.

const SHOWN_ROWS = 3;

const itemName = (item) => item.title || item.item_id;

/** Of the entries of one group, the browser keeps one open at a time. */
function entry(group, number, title, caption, ...parts) {
  const words = el("span", el("span.title", title), el("br"), el("span.small.muted", caption));
  const summary = el("summary", el("span.badge", String(number)), words);
  const node = el("details.entry", summary, el("div", parts));
  node.setAttribute("name", group);
  return node;
}

const part = (title, ...children) => el("div", el("h4", title), children);

/** Rows of a key and its words; all but the first few are behind a click. */
function foldedRows(rows) {
  const line = ([key, ...words]) => el("li", el("span", key), el("span", words));
  const rest = rows.slice(SHOWN_ROWS);
  return [
    el("ul", rows.slice(0, SHOWN_ROWS).map(line)),
    rest.length &&
      el("details.more", el("summary", `${rest.length} more`), el("ul", rest.map(line))),
  ];
}

function eventList(events, userId) {
  const who = (event) => event.user_id !== userId && el("span.muted", `${event.user_id} had `);
  return foldedRows(events.map((e) => [day(e.timestamp), who(e), shortened(itemName(e), 120)]));
}

function noteEntry({ note, number, events }, userId) {
  const caption =
    (note.stance === "avoids" ? "avoids · " : "") +
    (note.origin === "stated" ? "stated" : counted(note.events, "event")) +
    ` · strength ${hundredths(note.strength)} · ` +
    `${counted(note.links.length, "link")}`;
  const labels = [...new Set([...note.tags, ...note.keywords])];
  const linksBy = (relation) => {
    const links = note.links.filter((link) => link.relation === relation);
    const row = (link) => [
      hundredths(link.similarity),
      link.text,
      el("span.small.muted", ` ${link.owner}`),
    ];
    return part(`Links: ${relation}`, foldedRows(links.map(row)));
  };
  return entry(
    "notes",
    number,
    note.text,
    caption,
    el(
      "p.muted",
      `Kind: ${note.kind}. Writer: ${note.writer}.`,
      note.context && ` Context: ${note.context}`,
    ),
    labels.length &&
      el(
        "p",
        labels.map((label) => el("span.tag", label)),
      ),
    events.length && part("Events, the latest first", eventList(events.toReversed(), userId)),
    [...new Set(note.links.map((link) => link.relation))].map(linksBy),
  );
}

function itemEntry(item, place, userId, lanes) {
  const trail = (note) => {
    const own = lanes.find((lane) => lane.note?.id === note.id);
    const arrival = item.links.find((link) => link.to_note === note.id);
    const whose = own ? `Note ${own.number}` : note.owner;
    const way = arrival && !own ? `, by a ${arrival.relation} link` : "";
    // The event on the recommended item says the most, and after it the latest.
    const onItem = (source) => source.item_id === item.item_id;
    const sources = [...note.sources].sort(
      (a, b) => onItem(b) - onItem(a) || b.timestamp - a.timestamp,
    );
    return el(
      own ? "div.trail.own" : "div.trail",
      el("p.small.muted", whose + way),
      el("p", note.text),
      eventList(sources, userId),
    );
  };
  const sourced = item.notes.filter((note) => note.sources.length);
  return entry(
    "items",
    place,
    shortened(itemName(item), 160),
    item.reason,
    part(`What lifted its score to ${hundredths(item.score)}`, liftBars(item.lifts)),
    sourced.length && part("The notes and events behind it", sourced.map(trail)),
    item.neighbors.length && part("Neighbours who had it", item.neighbors.join(", ")),
  );
}

function liftBars(lifts) {
  const causes = Object.entries(lifts).sort(([, a], [, b]) => b - a);
  const most = Math.max(...causes.map(([, lift]) => Math.abs(lift))) || 1;
  const row = ([cause, lift]) => {
    const bar = el(lift < 0 ? "i.against" : "i");
    bar.style.width = `${(100 * Math.abs(lift)) / most}%`;
    return [el("span", cause), el("span", bar), el("span.muted", withSign(tenths)(lift))];
  };
  return el("div.lifts", causes.map(row));
}
