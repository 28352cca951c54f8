// The console asks its server how things stand, again and again, and shows each answer.

const PAUSE_MS = 1500;
const SILENT_SECONDS = 120; // after which an experiment that has not ended is said to be silent

let clockAhead = 0; // the server's, in seconds
let experiment = null;
const now = () => Date.now() / 1000 + clockAhead;
const health = healthSection();
const user = userSection(now);
const experimentBox = el("div");
const tokenField = field("Token", { type: "password" });
const signIn = el(
  "section",
  heading("h2", "This server needs its token", "It is kept until this tab is closed."),
  form("Use it", () => sessionStorage.setItem(TOKEN_KEY, tokenField.input.value), tokenField),
);
signIn.hidden = true;

function experimentSection(isSilent) {
  if (!experiment) {
    const command = `tidemem drift --live --scenario abrupt --url ${location.origin}`;
    const words = `None is running. Start one with ${command}, or on workers, --kafka and --console.`;
    return section("Drift", heading("h2", "Drift experiment"), el("p.empty", words));
  }
  const { has_ended, scenario, scored, updated_at } = experiment;
  const state = has_ended ? "Ended" : isSilent ? `Silent since ${moment(updated_at)}` : "Running";
  const progress = el("p.muted", `${state}: ${counted(scored, "event")} scored, in a private copy.`);
  const node =
    driftSection({ run: experiment }) ??
    section(
      "Drift",
      heading("h2", `Drift: ${scenario}`),
      el("p.empty", "The curves begin once users of both groups have had events."),
    );
  node.firstChild.after(progress);
  return about(node, "live experiment", `scenario ${scenario}`, counted(scored, "scored event"));
}

function showExperiment() {
  const isSilent = experiment && now() - experiment.updated_at > SILENT_SECONDS;
  const state = [{ ...experiment, updated_at: null }, isSilent, location.hash];
  refill(experimentBox, state, () => experimentSection(isSilent));
}

async function poll() {
  try {
    const status = await call("GET", "status");
    clockAhead = status.now - Date.now() / 1000;
    signIn.hidden = true;
    health.show(status);
    experiment = await call("GET", "experiment");
    showExperiment();
    await user.show(status);
  } catch (error) {
    signIn.hidden = error.status !== 401;
    const cause = error instanceof Refusal ? "The server refuses" : "The server does not answer";
    health.complain([`${cause}, so nothing here is current: ${error.message}`]);
  }
  pollSoon();
}

function pollSoon() {
  setTimeout(document.hidden ? pollSoon : poll, PAUSE_MS);
}

const main = about(document.querySelector("main"), location.host);
fill(main, notice("Take care", report.warnings), signIn, health.node, user.node, experimentBox);
fill(document.querySelector("nav"), ["Health", "User", "Drift"].map(sectionLink));
fill(
  document.querySelector("footer"),
  `tidemem ${report.version}. Times are UTC, and intervals 95%. The routes are described in `,
  Object.assign(el("a", "openapi.json"), { href: "openapi.json" }),
  ".",
);
addEventListener("hashchange", showExperiment);
poll();
