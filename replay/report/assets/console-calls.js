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
