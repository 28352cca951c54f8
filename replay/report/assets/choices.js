// What the reader has chosen. It lives in the address, so a reload or a link brings it back.

const choices = () => new URLSearchParams(location.hash.slice(1));

/** The one of `values` whose name is kept under `key`, or else `usual`. */
function chosen(key, values, name = String, usual = values[0]) {
  const kept = choices().get(key);
  return values.find((value) => name(value) === kept) ?? usual;
}

/** Keep a name, or a list of them, without drawing anything. */
function remember(key, names) {
  const kept = choices();
  kept.delete(key);
  for (const name of [names].flat()) kept.append(key, name);
  history.replaceState(null, "", `#${kept}`);
}

/** Keep a choice, and have the page drawn anew. */
function decide(key, names) {
  remember(key, names);
  dispatchEvent(new Event("hashchange"));
}

/** A menu for the choice under `key`, of which `current` is the value. */
function menu(label, key, values, current, name = String) {
  return keyed(
    key,
    choice(label, values, current, (value) => decide(key, name(value)), name),
  );
}
