// The entry point of the lens page. It redraws the page whenever the route or the log changes.

import { watchQuestions } from "./approvals.js";
import { ChangesView } from "./changes.js";
import { closeDetail, drawDetail } from "./detail.js";
import { byId, el, empty, h, icon, patch } from "./dom.js";
import { listenToKeys } from "./keys.js";
import { Log } from "./log.js";
import { overview } from "./overview.js";
import { watchPolicy } from "./remedy.js";
import { currentView, linkTo, navigate, routeValue, routeWith, VIEWS } from "./route.js";
import { runStatus, runsView } from "./runs.js";
import { callApi, REPORT } from "./source.js";
import {
  dayAndClock,
  duration,
  escapeUnsafe,
  messageOf,
  number,
  plural,
  shellWords,
  shortened,
} from "./text.js";
import { listView } from "./views.js";

const POLL_MS = 700;
const POLL_RUNS_MS = 2000;

const searchBox = /** @type {HTMLInputElement} */ (byId("search"));
/** The run in view, or the list of runs. @type {{id: string, draw: () => void} | undefined} */
let currentScreen;

function draw() {
  const id = REPORT ? (REPORT.events[0]?.run ?? "") : routeValue("run");
  if (currentScreen?.id !== id) {
    closeDetail();
    showProblem("");
    patch(byId("head"));
    byId("view").replaceChildren(empty("Loading…"));
    const home = [el("span.logo"), el("strong", "sandbox"), el("span.dim", "lens")];
    const runs = !REPORT && id && h("a.crumb", { href: "#" }, "Runs");
    const here = id && el("span.crumb.mono", shortened(id, 20));
    patch(byId("crumbs"), el("span.brand", ...home), runs, here);
    document.title = escapeUnsafe(`${shortened(id, 20) || "Runs"} · sandbox lens`);
    currentScreen = id || REPORT ? watchRun(id) : watchRuns();
  }
  if (searchBox.value !== routeValue("q")) searchBox.value = routeValue("q");
  currentScreen.draw();
}

/** @param {string} message */
function showProblem(message) {
  patch(byId("problem"), message && el("p", icon("warning"), message));
}

/**
 * Polls the server for as long as `owner` is the current screen. `take` gets each answer, and returns
 * the milliseconds until the next request, or null to stop.
 * @param {object} owner @param {() => string} path @param {(answer: any) => number | null} take
 */
async function poll(owner, path, take) {
  for (let hasAnswer = false; ; ) {
    /** @type {number | null} */
    let pause = POLL_RUNS_MS;
    try {
      const answer = await callApi(path());
      if (currentScreen !== owner) return;
      hasAnswer = true;
      showProblem("");
      pause = take(answer);
    } catch (error) {
      if (currentScreen !== owner) return;
      showProblem(messageOf(error));
      if (!hasAnswer)
        patch(byId("view"), empty("Nothing to show", h("a", { href: "#" }, "See all runs")));
    }
    if (pause === null) return;
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

function watchRuns() {
  /** @type {ReturnType<typeof runsView> | undefined} */
  let drawRuns;
  /** @type {import("./runs.js").Runs | undefined} */
  let runs;
  const self = { id: "", draw: () => runs && drawRuns?.(runs) };
  patch(byId("head"), el("div.title", el("h1", "Runs")));
  poll(
    self,
    () => "runs",
    (answer) => {
      runs = answer;
      drawRuns ??= runsView(byId("view"));
      self.draw();
      return POLL_RUNS_MS;
    },
  );
  return self;
}

/** @param {string} id */
function watchRun(id) {
  const log = new Log(id);
  let view = "";
  /** @type {(log: Log) => void} */
  let drawView = () => {};
  const self = {
    id,
    draw() {
      if (!log.entries.length) {
        if (!log.state.more) patch(byId("view"), empty("No events yet"));
        return;
      }
      if (view !== currentView()) {
        view = currentView();
        closeDetail();
        byId("view").replaceChildren();
        drawView = openView(view, log);
      }
      log.checkpoints.followRoute();
      patch(byId("head"), ...heading(log));
      drawView(log);
      drawDetail(log);
    },
  };
  if (REPORT) log.addBatch(REPORT);
  else {
    const path = () => `events?${new URLSearchParams({ run: id, offset: `${log.state.offset}` })}`;
    poll(self, path, (/** @type {import("./source.js").Batch} */ batch) => {
      const before = JSON.stringify(log.state);
      log.addBatch(batch);
      if (JSON.stringify(log.state) !== before) self.draw();
      if (batch.more) return 0;
      return batch.live || !batch.offset ? POLL_MS : null;
    });
    // This waits until the screen is the current one.
    queueMicrotask(() => log.checkpoints.watch(() => currentScreen === self));
  }
  return self;
}

/** Returns the function that draws the view. @param {string} view @param {Log} log @returns {(log: Log) => void} */
function openView(view, log) {
  if (view === "overview") return () => patch(byId("view"), ...overview(log));
  if (view !== "changes") return listView(byId("view"), view);
  const changes = new ChangesView(byId("view"), log.checkpoints);
  return () => changes.draw();
}

/** @param {Log} log */
function heading({ id, start, end, first, last, state }) {
  const command = shellWords(start?.command ?? []) || `Run ${id}`;
  const facts = [
    start?.workspace && el("bdi.mono", start.workspace),
    el("span", dayAndClock(first)),
    el("span", duration(last - first)),
  ];
  const notices = [
    state.omitted > 0 &&
      `This run is larger than a page can hold. ${number(state.omitted)} later events are left out of every list and count here. To see them all: ${shellWords(["sandbox", "lens", id])}`,
    end?.lost &&
      `${plural(end.lost, "event")} could not be logged, so this is not all that happened.`,
    end?.error,
    REPORT && state.live && "The run was still going when this report was written.",
  ];
  const tabs = VIEWS.map((view) => {
    const current = view === currentView() && "page";
    const href = linkTo(view, view === "overview" ? {} : { q: routeValue("q") });
    return h("a", { href, "aria-current": current, "data-key": view }, view);
  });
  const status = state.more ? el("span.pill", "Loading…") : runStatus(state.live, end?.exit);
  return [
    el("div.title", h("h1.mono", { title: shortened(command, 2000) }, shortened(command)), status),
    el("p.facts.dim", ...facts),
    h("nav.tabs", { "aria-label": "Views" }, ...tabs),
    ...notices.map((text) => (text ? el("p.notice", icon("warning"), text) : null)),
  ];
}

searchBox.addEventListener("input", () => {
  const leaves = (REPORT || routeValue("run")) && currentView() === "overview";
  navigate(routeWith({ q: searchBox.value, ...(leaves ? { view: "timeline" } : {}) }), !leaves);
});
addEventListener("hashchange", draw);
listenToKeys();
if (!REPORT) {
  watchQuestions();
  watchPolicy();
}
draw();
