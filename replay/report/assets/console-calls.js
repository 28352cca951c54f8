// Calls to the server that sent this page.

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const TOKEN_KEY = "tidemem-token";

/** Paths are relative, so that a proxy may put the routes under a prefix. */
async function call(method, path, body) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const headers = {
    ...(token && { Authorization: `Bearer ${token}` }),
    ...(body && { "Content-Type": "application/json" }),
  };
  const response = await fetch(path, { method, headers, body: body && JSON.stringify(body) });
  const answer = await response.json();
  if (!response.ok) throw new Refusal(response.status, answer.error);
  return answer;
}

const userPath = (userId) => `users/${encodeURIComponent(userId)}`;

function field(label, more) {
  const input = Object.assign(el("input"), { required: true, autocomplete: "off" }, more);
  return Object.assign(el("label.field", el("span.small.muted", label), input), { input });
}

function form(action, onsubmit, ...fields) {
  const node = el("form", fields, el("button.action", action));
  node.onsubmit = (event) => {
    event.preventDefault();
    onsubmit();
  };
  return node;
}

function keyed(key, node) {
  node.dataset.key = key;
  return node;
}

/**
 * Fill a node only if `state` has changed, keeping what is open and focused within it.
 * Those are known again by their path from the nearest element that is `keyed`.
 */
function refill(node, state, build) {
  const signature = JSON.stringify(state);
  if (node.signature === signature) return;
  node.signature = signature;
  const parts = () => [...node.querySelectorAll("details, summary, button, select")];
  const placeOf = (part) => {
    const home = part.closest("[data-key]") ?? node;
    const place = [...home.querySelectorAll(part.tagName)].indexOf(part);
    return `${home.dataset.key} ${part.tagName} ${place}`;
  };
  const open = new Set(parts().flatMap((part) => (part.open ? placeOf(part) : [])));
  const focused = node.contains(document.activeElement) && placeOf(document.activeElement);
  fill(node, build());
  for (const part of parts()) if (open.has(placeOf(part))) part.open = true;
  if (focused) {
    node.tabIndex = -1;
    (parts().find((part) => placeOf(part) === focused) ?? node).focus({ preventScroll: true });
  }
}
