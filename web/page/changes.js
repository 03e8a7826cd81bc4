// The Changes view: a run's steps, the files that each has changed, their diffs, and Undo.

import { routeStep } from "./checkpoints.js";
import { DiffPane } from "./diff.js";
import { button, el, empty, h, icon, patch } from "./dom.js";
import { searcher } from "./groups.js";
import { List } from "./list.js";
import { linkTo, navigate, redraw, routeValue, routeWith } from "./route.js";
import {
  countOfAll,
  countsInLetters,
  countsInWords,
  firstFew,
  shownPath,
  statusMark,
} from "./status.js";
import { clock, escapeUnsafe, joined, number, plural, shortened } from "./text.js";
import { askForPlan, offerPlan } from "./undo.js";

/** @typedef {import("./checkpoints.js").Checkpoints} Checkpoints */
/** @typedef {import("./checkpoints.js").Recording} Recording */
/** @typedef {import("./checkpoints.js").Listing} Listing */
/** @typedef {import("./checkpoints.js").ChangedFile} ChangedFile */

/** Half a row shows that there are more. */
const MAX_STEP_ROWS = 5.5;

/** @param {number} step 0 is the whole run. */
export const linkToStep = (step) => routeWith({ step: step || "", file: "", part: "" });

export class ChangesView {
  #notices = el("div.notices");
  #nothing = el("div.card");
  #stepList = new List("steps");
  #fileList = new List("changed files");
  #filesHeading = el("div.headings");
  #scope = el("section.card.scope");
  #noDiff = el("div.card.no-diff");
  #frame;
  #diff;
  #checkpoints;
  #canRedo = false;
  #redoAskedFor = "";
  /** @type {string | undefined} */
  #drawnFiles;
  #drawnState = "";

  /** @param {HTMLElement} parent @param {Checkpoints} checkpoints */
  constructor(parent, checkpoints) {
    this.#checkpoints = checkpoints;
    this.#diff = new DiffPane(checkpoints);
    const stepsHeading = el("div.headings", el("span", "Steps"));
    const steps = el("div.card.table.steps", stepsHeading, this.#stepList.element);
    const files = el("div.card.table.changed", this.#filesHeading, this.#fileList.element);
    const details = el("div", this.#scope, this.#diff.element, this.#noDiff);
    this.#frame = el("div.changes", el("div", steps, files), details);
    parent.replaceChildren(this.#notices, this.#nothing, this.#frame);
  }

  draw() {
    const { recording, unavailable, failure, revision, step, rewrites, log } = this.#checkpoints;
    if (recording) this.#askForRedo(`${recording.undone} ${rewrites}`);
    const inputs = [location.hash, revision, step, unavailable, failure, this.#canRedo, !log.end];
    if (JSON.stringify(inputs) === this.#drawnState) return;
    this.#drawnState = JSON.stringify(inputs);

    const hasSteps = Boolean(recording?.steps.length);
    [this.#frame.hidden, this.#nothing.hidden] = [!hasSteps, hasSteps];
    patch(this.#notices, ...this.#noticesOf(recording));
    if (!recording || !hasSteps) return patch(this.#nothing, ...noChanges(this.#checkpoints));
    const listing = routeStep() ? recording.selected : recording.whole;
    const isLoaded = (listing?.step ?? 0) === routeStep();
    this.#drawFiles(isLoaded ? listing : null);
    this.#drawSteps(recording);
    patch(this.#scope, ...scopeOf(this.#checkpoints, recording, isLoaded ? listing : null));
  }

  /** Only a plan tells whether the project's latest undo is of this run. @param {string} state */
  async #askForRedo(state) {
    if (state === this.#redoAskedFor) return;
    this.#redoAskedFor = state;
    const plan = await askForPlan(this.#checkpoints, { direction: "redo" }).catch(() => null);
    if (state !== this.#redoAskedFor) return;
    this.#canRedo = Boolean(plan);
    redraw();
  }

  /** @param {Recording | undefined} recording */
  #noticesOf(recording) {
    const { failure } = this.#checkpoints;
    const { copy, undone } = recording ?? {};
    const redo = () => offerPlan(this.#checkpoints, { direction: "redo" });
    const what = undone ? "This run has been undone." : "Part of this run has been undone.";
    return [
      failure && el("p.notice", icon("warning"), failure),
      copy &&
        el(
          "p.notice.calm.copy",
          icon("file"),
          el(
            "span",
            `This run worked in the private copy ${copy}. To bring its changes to the workspace: `,
            el("code", `sandbox apply ${copy}`),
          ),
        ),
      (undone || this.#canRedo) &&
        el(
          "p.notice.calm.undone",
          icon("undo"),
          el("span", `${what} Below is what it did.`),
          this.#canRedo && button("plain", { "data-key": "redo" }, redo, "Redo…"),
        ),
    ];
  }

  /** @param {Recording} recording */
  #drawSteps({ command, steps, whole }) {
    /** The agent itself is in every step, and so tells nothing about one. @param {string} line */
    const isTelling = (line) =>
      line.slice(0, 100) !== command.slice(0, 100) &&
      !(steps.length > 1 && steps.every((step) => step.commands.includes(line)));
    /** @param {number} index */
    const cells = (index) => {
      const step = steps[index - 1];
      const { counts } = step ?? whole;
      const name = el("strong", step ? `Step ${step.number}` : "Whole run");
      const time =
        step && el("span.time.dim", step.undone ? "undone" : clock(Date.parse(step.time)));
      const onlyGit = !countOfAll(counts) && (step ? step.hasGit : whole.git.length > 0);
      const commands = step?.commands.filter(isTelling).join("; ") || step?.commands[0];
      return [
        el("span.step", name, " ", time),
        onlyGit ? el("span.counts.dim", "git") : countsInLetters(counts),
        step
          ? el("bdi.ran.mono.dim", shortened(commands ?? ""))
          : el("span.ran.dim", plural(steps.length, "step")),
      ];
    };
    const length = steps.length + 1;
    this.#frame.style.setProperty("--steps", String(Math.min(length, MAX_STEP_ROWS)));
    this.#stepList.show(
      {
        length,
        cells,
        selected: routeStep(),
        visit: (index) => navigate(linkToStep(index), true),
        open: (index, byKey) =>
          byKey ? this.#fileList.element.focus() : navigate(linkToStep(index)),
      },
      false,
    );
  }

  /** @param {Listing | null} listing */
  #drawFiles(listing) {
    const [all, matches] = [listing?.files ?? [], searcher()];
    const files = matches
      ? all.filter(({ status, path, from }) =>
          matches(escapeUnsafe(joined(status, path, from)).toLowerCase()),
        )
      : all;
    const wanted = routeValue("file");
    const selected = Math.max(
      files.findIndex((file) => file.id === wanted),
      0,
    );
    const at = (/** @type {number} */ index) => /** @type {ChangedFile} */ (files[index]);
    const linkOf = (/** @type {number} */ index) => routeWith({ file: at(index).id, part: "" });
    const count = (matches ? `${number(files.length)} of ` : "") + number(all.length);
    patch(this.#filesHeading, el("span", "Files"), el("span", listing && count));
    const drawn = `${listing?.step} ${routeValue("q")}`;
    this.#frame.style.setProperty("--files", String(files.length));
    this.#fileList.element.hidden = !files.length;
    this.#fileList.show(
      {
        length: files.length,
        selected,
        cells: (index) => changedFileCells(at(index)),
        visit: (index) => navigate(linkOf(index), true),
        open: (index, byKey) => (byKey ? this.#diff.focus() : navigate(linkOf(index))),
      },
      drawn !== this.#drawnFiles,
    );
    this.#drawnFiles = drawn;
    [this.#diff.element.hidden, this.#noDiff.hidden] = [!files.length, files.length > 0];
    if (files.length) this.#diff.show(at(selected));
    else patch(this.#noDiff, noFiles(this.#checkpoints, listing));
  }
}

/** @param {ChangedFile} file */
function changedFileCells(file) {
  const path = shortened(shownPath(file), 1000);
  const cut = path.lastIndexOf("/", path.length - 2) + 1;
  const parts = [cut > 0 && el("bdi.dim", path.slice(0, cut)), el("bdi.base", path.slice(cut))];
  const title = file.from ? `${shortened(file.from, 1000)} → ${path}` : path;
  return [statusMark(file.status), h("span.file.mono", { title }, ...parts)];
}

/** The view's content when there is no step. @param {Checkpoints} checkpoints */
function noChanges({ recording, unavailable, failure, whole }) {
  if (unavailable) {
    const lines = unavailable.split("\n").map((line) => el("span.sentence", line));
    const files = h("a", { href: linkTo("files") }, "See the files in its log");
    return [empty("No changes to show", ...lines, files)];
  }
  if (!recording) return [empty(failure ? "No changes to show" : "Loading…")];
  const state = whole
    ? empty("The run has changed nothing", "Its command left the workspace as it was.")
    : empty("No changes are recorded", recording.live && "The run is still going.");
  return [state, el("dl.notes", ...notesOf(recording, recording.whole))];
}

/** @param {Checkpoints} checkpoints @param {Listing | null} listing */
function noFiles({ step }, listing) {
  if (listing?.files.length) {
    return empty("No file matches", h("a", { href: routeWith({ q: "" }) }, "Clear the search"));
  }
  if (listing) return empty("No file differs", listing.git.length > 0 && "Only git's data does.");
  if (step !== routeStep()) return empty("Loading…");
  return empty(
    "The run has no such step",
    h("a", { href: linkTo("changes") }, "See the whole run"),
  );
}

/**
 * What the selected step or the whole run did, and its Undo button.
 * @param {Checkpoints} checkpoints @param {Recording} recording @param {Listing | null} listing
 */
function scopeOf(checkpoints, recording, listing) {
  const step = routeStep() || undefined;
  const { time, counts, commands = [] } = recording.steps[routeStep() - 1] ?? {};
  const facts = joined(
    time && clock(Date.parse(time)),
    step ? counts && countsInWords(counts) : countsInWords(recording.whole.counts),
  );
  const undo = () => offerPlan(checkpoints, { direction: "undo", step });
  const attributes = { "data-key": `undo ${step}`, "aria-keyshortcuts": "u" };
  const lines = commands.map((line) => el("li", el("bdi", line)));
  return [
    el(
      "header",
      el("h2", step ? `Step ${step}` : "Whole run"),
      el("span.dim", facts),
      listing &&
        button("plain.undo", attributes, undo, icon("undo"), step ? "Undo step…" : "Undo run…"),
    ),
    lines.length > 0 && h("ul.commands.mono", { "aria-label": "Commands" }, ...lines),
    listing && el("dl.notes", ...notesOf(recording, listing)),
  ];
}

/** What has changed besides the listed files, and what is not covered. @param {Recording} recording @param {Listing} listing */
function notesOf({ outside, leftOut }, { step, git, uncovered }) {
  const named = new Set(uncovered.map(({ path }) => path));
  const others = step ? [] : leftOut.filter(([path]) => !named.has(path));
  const notes = {
    "Git's data": git.map(([path, parts]) => (path === ".git" ? parts : `${path}: ${parts}`)),
    "Changed from outside": step ? [] : outside,
    "Left out": [
      ...uncovered.map(
        ({ path, reason, removed }) => `${path} (${removed ? "removed" : "made"}; ${reason})`,
      ),
      ...others.map(([path, reason]) => `${path} (${reason})`),
    ],
  };
  return Object.entries(notes).flatMap(([name, texts]) =>
    texts.length ? [el("dt", name), el("dd", firstFew(texts, 5))] : [],
  );
}
