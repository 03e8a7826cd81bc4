// Keeps what the server's checkpoints say of a run up to date: its steps and its changed files.

import { currentView, redraw, routeValue } from "./route.js";
import { callApi, query } from "./source.js";
import { messageOf } from "./text.js";

/**
 * @typedef {"added" | "modified" | "deleted" | "renamed"} Status
 * @typedef {Record<Status, number>} Counts
 * @typedef {{id: string, path: string, status: Status, kind: string, from: string | null}} ChangedFile
 * @typedef {{path: string, reason: string, removed: boolean}} Uncovered
 * @typedef {{number: number, time: string, commands: string[], counts: Counts, hasGit: boolean,
 *   undone: boolean}} Step
 */
/**
 * @typedef {object} Listing What the whole run or one step has changed. Paths are from the workspace.
 * @property {number | null} step
 * @property {Counts} counts
 * @property {ChangedFile[]} files
 * @property {[string, string][]} git Each repository's own directory, with what has changed in it.
 * @property {Uncovered[]} uncovered What was made or removed where checkpoints cover nothing.
 */
/**
 * @typedef {object} Recording
 * @property {string} version Differs whenever any of the rest does.
 * @property {string} command The run's own, written as a step's commands are.
 * @property {boolean} live
 * @property {boolean} undone
 * @property {string | null} copy The private copy that the run has changed in place of the workspace.
 * @property {Step[]} steps
 * @property {Listing} whole
 * @property {Listing | null} selected The step that was asked for, if the run has it.
 * @property {string[]} outside What was changed from outside during the run.
 * @property {[string, string][]} leftOut Paths that the first checkpoint left out, with the reason.
 */

const VIEWS_WITH_CHANGES = ["overview", "files", "changes"];
const POLL_LIVE_MS = 1000;
const POLL_ENDED_MS = 3000;
/** The pause is at least this many times as long as the request, so a large run costs little. */
const POLL_BACKOFF = 5;

/** The step in the route, or 0 for the whole run. */
export function routeStep() {
  const text = routeValue("step");
  return currentView() === "changes" && /^\d{1,9}$/.test(text) ? Number(text) : 0;
}

export class Checkpoints {
  /** @type {Recording | undefined} */
  recording;
  /** Why the run has no checkpoints. */
  unavailable = "";
  /** Why the latest request has failed. */
  failure = "";
  /** The step that the latest answer was for. */
  step = -1;
  /** Goes up whenever a file's diff may have changed. */
  revision = 0;
  /** How many undos and redos this page has tried. */
  rewrites = 0;
  #wanted = "";
  #isDue = false;
  #wake = () => {};

  /** @param {import("./log.js").Log} log */
  constructor(log) {
    this.log = log;
  }

  /**
   * The whole run's changes, if the checkpoints are known to have them. A run that is still going
   * and has no step may have its checkpoints off.
   */
  get whole() {
    const { steps, live, whole } = this.recording ?? {};
    return steps?.length || (this.log.end && !live) ? whole : undefined;
  }

  /** Asks the server at once if the view or the step is a new one. */
  followRoute() {
    const wanted = `${currentView()} ${routeStep()}`;
    if (wanted !== this.#wanted) this.refresh();
    this.#wanted = wanted;
  }

  refresh() {
    this.#isDue = true;
    this.#wake();
  }

  /** @param {() => boolean} isInView */
  async watch(isInView) {
    while (isInView()) {
      const mayChange = this.recording?.live || this.log.state.live || Boolean(this.failure);
      const isPolled = !document.hidden && (mayChange || currentView() === "changes");
      const isWanted = (this.#isDue || isPolled) && VIEWS_WITH_CHANGES.includes(currentView());
      const start = performance.now();
      this.#isDue = false;
      if (isWanted && (await this.#ask()) && isInView()) redraw();
      if (this.#isDue) continue;
      const took = performance.now() - start;
      const pause = Math.max(mayChange ? POLL_LIVE_MS : POLL_ENDED_MS, POLL_BACKOFF * took);
      await new Promise((resolve) => {
        this.#wake = () => resolve(null);
        setTimeout(resolve, pause);
      });
    }
  }

  /** Returns whether there is anything new to draw. */
  async #ask() {
    const state = () => JSON.stringify([this.revision, this.step, this.unavailable, this.failure]);
    const [before, step, known] = [state(), routeStep(), this.recording?.version];
    try {
      const answer = await callApi(query("changes", { run: this.log.id, step, known }));
      // A file can be written again with no change to the lists.
      if (answer?.version || this.recording?.live || this.failure) this.revision++;
      if (answer) this.recording = answer.version ? answer : undefined;
      [this.step, this.unavailable, this.failure] = [step, answer?.unavailable ?? "", ""];
    } catch (error) {
      this.failure = messageOf(error);
    }
    return state() !== before;
  }
}
