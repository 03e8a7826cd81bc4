// Keyboard shortcuts, and the buttons for the theme and the help in the page's corner.

import { linkToStep } from "./changes.js";
import { routeStep } from "./checkpoints.js";
import { closeDetail, inspected } from "./detail.js";
import { button, byId, dismiss, el, icon, patch, showDialog } from "./dom.js";
import { currentView, linkTo, navigate, routeValue, routeWith, VIEWS } from "./route.js";
import { REPORT } from "./source.js";

const SHORTCUTS = {
  [`1 … ${VIEWS.length}`]: VIEWS.join(", ").replace("overview", "Overview"),
  "/": "Search: every word must match, and !word must not",
  b: "Show only what was Blocked, or all again",
  "j k ↓ ↑": "Next or previous row; also Home, End and the page keys",
  "← →": "Previous or next bar of the chart",
  Enter: "Open the row or the bar",
  "[ ]": "In Changes: the previous or next step",
  u: "In Changes: undo the run or the step, after a look at the plan",
  a: "Allow the call that is open",
  w: "Go to the question that waits",
  Esc: "Close the event, or clear the search",
  r: "The list of runs",
  t: "Light or dark",
  "?": "This sheet",
};

function showKeys() {
  const needServer = ["[ ]", "u", "a", "w", "r"];
  const rows = Object.entries(SHORTCUTS).filter(([keys]) => !(REPORT && needServer.includes(keys)));
  const cells = rows.flatMap(([keys, meaning]) => [
    el("dt", ...keys.split(" ").map((key) => (key === "…" ? key : el("kbd", key)))),
    el("dd", meaning),
  ]);
  showDialog("Keys", el("dl.keys", ...cells), el("footer", dismiss("Close")));
}

function toggleTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  dataset.theme = (dataset.theme ?? system) === "dark" ? "light" : "dark";
  withStorage((storage) => storage.setItem("theme", dataset.theme ?? ""));
}

/**
 * Ignores errors. A report in a sandboxed frame has no storage, and then merely forgets its theme.
 * @param {(storage: Storage) => void} use
 */
function withStorage(use) {
  try {
    use(localStorage);
  } catch {}
}

/** @param {string} selector */
const first = (selector) => /** @type {HTMLElement | null} */ (document.querySelector(selector));
const ROWS_TO_FOCUS = [".changed .list:not([hidden])", ".list:not([hidden])", ".causes button"];
const focusRows = () => ROWS_TO_FOCUS.map(first).find(Boolean)?.focus();

/** @param {number} by */
function moveInSteps(by) {
  const [step, rows] = [routeStep() + by, Number(first(".steps .row")?.ariaSetSize)];
  if (step >= 0 && step < rows) navigate(linkToStep(step));
}

/** @param {string} link */
function jump(link) {
  navigate(link);
  focusRows();
}

/** @param {Element} bar @param {number} step */
function moveInChart(bar, step) {
  const bars = [...document.querySelectorAll(".bars a")];
  /** @type {HTMLElement | undefined} */ (bars[bars.indexOf(bar) + step])?.focus();
}

/** What a key does, if anything. @param {string} key @param {Element} target */
function actionOf(key, target) {
  if (key === "Escape") {
    if (inspected) return closeDetail;
    return () => {
      navigate(routeWith({ q: "" }), true);
      focusRows();
    };
  }
  if (target.id === "search") return key === "Enter" || key === "ArrowDown" ? focusRows : null;
  const inRun = Boolean(REPORT || routeValue("run"));
  const view = inRun && VIEWS[Number(key) - 1];
  if (view) return () => jump(linkTo(view));
  const action = routeValue("action") === "Blocked" ? "" : "Blocked";
  const listed = ["overview", "changes"].includes(currentView()) ? "timeline" : currentView();
  const [inList, inChart] = [target.matches(".list"), target.matches(".bars a")];
  return {
    "/": () => byId("search").focus(),
    "?": showKeys,
    t: toggleTheme,
    a: () => first("#detail:not([hidden]) .allow")?.click(),
    u: () => first(".scope .undo")?.click(),
    "[": () => moveInSteps(-1),
    "]": () => moveInSteps(1),
    w: () => first("#questions footer button")?.focus(),
    b: inRun && (() => jump(routeWith({ view: listed, action }))),
    r: !REPORT && (() => jump("#")),
    j: !inList && focusRows,
    k: !inList && focusRows,
    ArrowLeft: inChart && (() => moveInChart(target, -1)),
    ArrowRight: inChart && (() => moveInChart(target, 1)),
  }[key];
}

export function listenToKeys() {
  withStorage((storage) => {
    const theme = storage.getItem("theme");
    if (theme) document.documentElement.dataset.theme = theme;
  });
  /** @param {string} name @param {string} label @param {() => void} act */
  const tool = (name, label, act) =>
    button("quiet", { "data-key": name, "aria-label": label, title: label }, act, icon(name));
  patch(byId("tools"), tool("theme", "Light or dark", toggleTheme), tool("keys", "Keys", showKeys));
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || first("dialog[open]")) return;
    const act = event.target instanceof Element && actionOf(event.key, event.target);
    if (!act) return;
    event.preventDefault();
    act();
  });
}
