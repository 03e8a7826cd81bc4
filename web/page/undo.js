// The dialog for Undo and Redo. It shows the server's plan, and confirms exactly that plan.

import { button, byId, dismiss, el, h, icon, showDialog } from "./dom.js";
import { redraw } from "./route.js";
import { callApi } from "./source.js";
import { countOfAll, fileName, firstFew, statusWord } from "./status.js";
import { messageOf, number, plural, shortened } from "./text.js";

/** @typedef {import("./checkpoints.js").Checkpoints} Checkpoints */
/**
 * @typedef {object} Wish What to take back. With no step and no file, an undo is of the whole run.
 * @property {"undo" | "redo"} direction
 * @property {number} [step]
 * @property {string} [file]
 * @property {boolean} [all] As `--all`.
 */
/**
 * @typedef {object} Plan
 * @property {string} digest
 * @property {boolean} empty Whether there is nothing to write.
 * @property {import("./checkpoints.js").Counts} counts
 * @property {(import("./checkpoints.js").ChangedFile & {remark: string | null})[]} files The first ones.
 * @property {[string, string][]} git
 * @property {number} overwritten How many files will lose the user's edits.
 * @property {[string, string][]} conflicts Each path that stays as it is, with the reason.
 * @property {boolean} canOverwrite Whether `all` would settle a conflict.
 * @property {import("./checkpoints.js").Uncovered[]} uncovered
 * @property {string[]} withheld
 * @property {string[]} outside
 * @property {boolean} live
 * @property {string | null} copy
 * @property {boolean} leavesRepository
 */

const MAX_CONFLICTS_SHOWN = 200;
const PLAN_VERBS = {
  undo: { added: "restore", modified: "revert", deleted: "delete", renamed: "rename" },
  redo: { added: "add", modified: "change", deleted: "delete", renamed: "rename" },
};

/** @param {Checkpoints} checkpoints @param {Wish} wish @returns {Promise<Plan>} */
export const askForPlan = ({ log }, wish) => callApi("plan", { run: log.id, ...wish });

/** Shows what an undo or a redo would do, and asks. @param {Checkpoints} checkpoints @param {Wish} wish */
export async function offerPlan(checkpoints, wish) {
  const waiting = el("p.dim", "Comparing your files with the checkpoints…");
  showDialog(questionOf(wish), waiting, el("footer", dismiss("Cancel")));
  const plan = await askForPlan(checkpoints, wish).catch(messageOf);
  const isStillAsked = waiting.isConnected && byId("dialog").hasAttribute("open");
  if (!isStillAsked) return;
  if (typeof plan === "string") showOutcome("Nothing was changed", "bad", [plan]);
  else showPlan(checkpoints, wish, plan);
}

/** @param {Wish} wish */
function questionOf({ direction, step, file }) {
  if (direction === "redo") return "Take back the latest undo?";
  if (file) return step ? `Undo this file's change in step ${step}?` : "Undo this file's changes?";
  return step ? `Undo step ${step}?` : "Undo the whole run?";
}

/** @param {Checkpoints} checkpoints @param {Wish} wish @param {Plan} plan */
function showPlan(checkpoints, wish, plan) {
  const isUndo = wish.direction === "undo";
  /** @param {HTMLElement} _ @param {MouseEvent} click */
  const confirm = (_, click) => {
    // The second half of a double click can land here, and is no consent.
    if (click.detail <= 1) carryOut(checkpoints, wish, plan);
  };
  const verb = isUndo ? "Undo" : "Redo";
  const label = plan.overwritten ? `${verb} and overwrite` : verb;
  // A redo that finds nothing to write still clears the undo.
  const canConfirm = !plan.empty || (!isUndo && !plan.conflicts.length);
  const offersAll = !wish.all && (plan.canOverwrite || plan.outside.length > 0);
  const hasOutside = Boolean(checkpoints.recording?.outside.length);
  const undoesOutside = isUndo && wish.all && !wish.step && !wish.file && hasOutside;
  const all = () => offerPlan(checkpoints, { ...wish, all: true });
  const allLabel = plan.canOverwrite ? "Overwrite my edits…" : "Include outside changes…";
  showDialog(
    canConfirm ? questionOf(wish) : `Nothing to ${wish.direction}`,
    plan.empty
      ? !plan.conflicts.length && el("p", "The files are already as this would leave them.")
      : plannedFiles(wish, plan),
    plan.conflicts.length > 0 && plannedConflicts(plan),
    plan.overwritten > 0 &&
      el(
        "p.notice",
        icon("warning"),
        `This overwrites your edits in ${plural(plan.overwritten, "file")}.`,
      ),
    el(
      "ul.remarks.dim",
      undoesOutside && el("li", "This also undoes what was changed from outside during the run."),
      ...planRemarks(isUndo, plan),
    ),
    el(
      "footer",
      offersAll && button("plain.other", { "data-key": "all" }, all, allLabel),
      dismiss(canConfirm ? "Cancel" : "Close"),
      canConfirm && button("primary", { "data-key": "confirm" }, confirm, label),
    ),
  );
}

/** @param {Wish} wish @param {Plan} plan */
function plannedFiles({ direction }, { files, git, counts }) {
  const verbs = PLAN_VERBS[direction];
  const rows = files.map((file) => {
    const remark = file.remark && el("span.remark", file.remark);
    return el(
      "li",
      statusWord(file.status, verbs[file.status]),
      el("span", fileName(file), remark),
    );
  });
  const ofGit = git.map(([path, parts]) => {
    const name = el(
      "span",
      el("bdi.mono", shortened(path)),
      el("span.dim", ` ${shortened(parts)}`),
    );
    return el("li", statusWord("modified", verbs.modified), name);
  });
  const totals = Object.entries(verbs).flatMap(([status, verb]) => {
    const count = counts[/** @type {keyof typeof counts} */ (status)];
    return count ? `${verb} ${plural(count, "file")}` : [];
  });
  if (git.length) totals.push(`${verbs.modified} git's data`);
  const heading = `This will ${new Intl.ListFormat("en-GB").format(totals) || "change directories"}`;
  return planSection("planned", heading, [...ofGit, ...rows], countOfAll(counts) - files.length);
}

/** @param {Plan} plan */
function plannedConflicts({ conflicts }) {
  const rows = conflicts
    .slice(0, MAX_CONFLICTS_SHOWN)
    .map(([path, why]) => el("li", el("bdi.mono", shortened(path)), el("span.remark", why)));
  const heading = `${plural(conflicts.length, "conflict")}, where your version stays`;
  return planSection("conflicts", heading, rows, conflicts.length - rows.length);
}

/** @param {string} name @param {string} heading @param {HTMLElement[]} rows @param {number} hidden */
function planSection(name, heading, rows, hidden) {
  const more = hidden > 0 && el("li.dim", el("span.all", `and ${number(hidden)} more`));
  return el(`section.plan.${name}`, el("h3", heading), el("ul", ...rows, more));
}

/** What stays as it is, and what else the user should know. @param {boolean} isUndo @param {Plan} plan */
function planRemarks(
  isUndo,
  { uncovered, outside, withheld, live, copy, leavesRepository, empty },
) {
  /** @param {string} words @param {string[]} paths */
  const listed = (words, paths) => paths.length > 0 && el("li", `${words}: `, firstFew(paths));
  const leftOut = (/** @type {boolean} */ removed) =>
    uncovered.flatMap((item) => (item.removed === removed ? item.path : []));
  const said = [
    copy && `This changes the private copy ${copy}, and not your workspace.`,
    live && "The run is still going, and its command is not told of this.",
    leavesRepository && "The repository lies elsewhere, so its commits and its index stay.",
    isUndo && "Redo can take this back.",
  ];
  return [
    listed("Stays, as it was changed from outside during the run", outside),
    listed("Stays, as checkpoints leave it out", leftOut(false)),
    listed("Cannot be brought back, as checkpoints leave it out", leftOut(true)),
    listed("Left out, as git on the host would run what the command wrote there", withheld),
    ...said.map((text) => !empty && text && el("li", text)),
  ];
}

/** @param {Checkpoints} checkpoints @param {Wish} wish @param {Plan} plan */
async function carryOut(checkpoints, wish, { digest, conflicts }) {
  const isUndo = wish.direction === "undo";
  showDialog(
    isUndo ? "Undoing…" : "Redoing…",
    h("p.dim", { role: "status" }, "Writing the files."),
  );
  try {
    const request = { run: checkpoints.log.id, ...wish };
    const messages = await callApi("carry-out", { request, digest });
    const titles = isUndo ? ["Undone", "Partly undone"] : ["Redone", "Partly redone"];
    showOutcome(titles[Number(conflicts.length > 0)] ?? "", "good", messages);
  } catch (error) {
    const replan = () => offerPlan(checkpoints, wish);
    const again = button("primary", { "data-key": "again" }, replan, "Show the new plan");
    showOutcome(isUndo ? "Not undone" : "Not redone", "bad", [messageOf(error)], again);
  }
  checkpoints.rewrites++;
  checkpoints.refresh();
  redraw();
}

/** @param {string} title @param {string} tone @param {string[]} messages @param {HTMLElement} [next] */
function showOutcome(title, tone, messages, next) {
  const lines = messages.flatMap((text) => text.split("\n")).map((line) => el("p", line));
  const outcome = h(`div.outcome.${tone}`, { role: "alert" }, ...lines);
  showDialog(title, outcome, el("footer", dismiss("Close"), next));
}
