// Shows what has happened to files, in the same way in every view.

import { el, h } from "./dom.js";
import { number, shortened } from "./text.js";

/** @typedef {import("./checkpoints.js").Counts} Counts */

/** @type {import("./checkpoints.js").Status[]} */
const STATUSES = ["added", "modified", "deleted", "renamed"];

/** @param {Counts} counts */
export const countOfAll = (counts) => STATUSES.reduce((sum, status) => sum + counts[status], 0);

/** As in `2 added, 1 deleted`. @param {Counts} counts */
export const countsInWords = (counts) =>
  STATUSES.flatMap((status) => (counts[status] ? `${number(counts[status])} ${status}` : [])).join(
    ", ",
  );

/** As in `2A 1D`. @param {Counts} counts */
export function countsInLetters(counts) {
  const parts = STATUSES.map(
    (status) => counts[status] > 0 && el(`span.${status}`, number(counts[status]) + letter(status)),
  );
  const words = countsInWords(counts);
  return h("span.counts", { role: "img", title: words, "aria-label": words }, ...parts);
}

/** @param {string} status */
const letter = (status) => status.charAt(0).toUpperCase();

/** @param {string} status */
export const statusMark = (status) =>
  h(`span.mark.${status}`, { role: "img", title: status, "aria-label": status }, letter(status));

/** @param {string} status @param {string} label */
export const statusWord = (status, label = status) => el(`span.status.${status}`, label);

/** A directory ends in a slash. @param {import("./checkpoints.js").ChangedFile} file */
export const shownPath = ({ path, kind }) => (path || ".") + (kind === "directory" ? "/" : "");

/** A file's path, after its old one if it was renamed. @param {import("./checkpoints.js").ChangedFile} file */
export const fileName = (file, maxLength = 300) =>
  el(
    "span.mono.path",
    file.from && el("span.dim", el("bdi", shortened(file.from, maxLength)), " → "),
    el("bdi", shortened(shownPath(file), maxLength)),
  );

/** The first few of some texts, and how many more there are. @param {string[]} texts */
export function firstFew(texts, max = 8) {
  const shown = texts.slice(0, max).map((text) => el("bdi.mono", shortened(text)));
  const more = texts.length > max && ` and ${number(texts.length - max)} more`;
  return el("span", ...shown.flatMap((text, index) => (index ? [", ", text] : text)), more);
}
