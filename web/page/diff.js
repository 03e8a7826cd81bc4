// The diff of one file. Only the part in view is fetched, so a run may have changed any amount.

import { routeStep } from "./checkpoints.js";
import { button, el, empty, h, icon, patch } from "./dom.js";
import { routeValue, routeWith } from "./route.js";
import { callApi, query } from "./source.js";
import { fileName, statusWord } from "./status.js";
import { joined, messageOf, number, plural, size } from "./text.js";
import { offerPlan } from "./undo.js";

/** @typedef {import("./checkpoints.js").ChangedFile} ChangedFile */
/**
 * @typedef {object} DiffLine
 * @property {number | null} old Its number in the old version, unless it was added.
 * @property {number | null} new
 * @property {number} skipped How many unchanged lines are left out before it.
 * @property {string} text
 * @property {number} cut How many bytes were cut from its end.
 * @property {string} ending Its line break, if it has one.
 */
/**
 * @typedef {object} Diff
 * @property {"text" | "binary" | "large" | "unsaved"} body
 * @property {boolean} masked Whether the file holds keys, which the server has masked.
 * @property {(number | null)[]} modes Before and after.
 * @property {(number | null)[]} sizes Before and after.
 * @property {number | null} similarity For a rename, how many percent are the same.
 * @property {number} added
 * @property {number} removed
 * @property {number} part
 * @property {number} parts
 * @property {DiffLine[]} lines
 */

const BODIES_WITHOUT_LINES = {
  binary: "A binary file",
  large: "Too large to compare",
  unsaved: "The checkpoints had no room for a version of it",
};

export class DiffPane {
  #header = el("header");
  #body = h("div.lines", { tabindex: 0, role: "region", "aria-label": "Diff" });
  element = el("section.card.diff", this.#header, this.#body);
  /** @type {{file: ChangedFile, path: string, revision: number} | undefined} */
  #wanted;
  #isLoading = false;

  /** @param {import("./checkpoints.js").Checkpoints} checkpoints */
  constructor(checkpoints) {
    this.checkpoints = checkpoints;
  }

  /** @param {ChangedFile} file */
  show(file) {
    const { log, revision } = this.checkpoints;
    const part = /^\d{1,9}$/.test(routeValue("part")) ? routeValue("part") : "";
    const path = query("diff", { run: log.id, step: routeStep(), file: file.id, part });
    if (this.#wanted?.path === path && this.#wanted.revision === revision) return;
    if (this.#wanted?.path !== path) {
      this.#drawHeader(file);
      this.#body.replaceChildren(empty("Loading…"));
    }
    this.#wanted = { file, path, revision };
    this.#load();
  }

  focus() {
    this.#body.focus();
  }

  /** Has one request under way at most, so a key that is held down skips the files in between. */
  async #load() {
    const asked = this.#wanted;
    if (this.#isLoading || !asked) return;
    this.#isLoading = true;
    /** @type {Diff | string} */
    const answer = await callApi(asked.path).catch(messageOf);
    this.#isLoading = false;
    if (asked.path === this.#wanted?.path) {
      if (typeof answer === "string") patch(this.#body, empty("No diff to show", answer));
      else {
        this.#drawHeader(asked.file, answer);
        patch(this.#body, ...diffBody(asked.file, answer));
      }
    }
    if (asked !== this.#wanted) this.#load();
  }

  /** @param {ChangedFile} file @param {Diff} [diff] */
  #drawHeader(file, diff) {
    const step = routeStep() || undefined;
    const undo = () => offerPlan(this.checkpoints, { direction: "undo", step, file: file.id });
    const key = { "data-key": `undo ${step} ${file.id}` };
    const counts = el(
      "span.counts",
      Boolean(diff?.added) && el("span.added", `+${number(diff?.added ?? 0)}`),
      Boolean(diff?.removed) && el("span.deleted", `−${number(diff?.removed ?? 0)}`),
    );
    const masked = {
      title: "Each key is replaced by a number, which is the same for the same key",
    };
    patch(
      this.#header,
      el("h3", fileName(file, 5000)),
      el(
        "div.about",
        statusWord(file.status),
        counts,
        el("span.dim", diff && factsOfDiff(file, diff)),
        diff?.masked && h("span.pill.masked", masked, icon("secret"), "Keys are masked"),
      ),
      // The path of the workspace itself would select every change.
      file.path !== "" && button("plain", key, undo, "Undo file…"),
    );
  }
}

/** @param {ChangedFile} file @param {Diff} diff */
function factsOfDiff({ kind }, { modes, similarity }) {
  const [before, after] = modes.map((mode) => mode?.toString(8));
  const isNewProgram = kind === "file" && !before && Boolean((modes[1] ?? 0) & 0o111);
  return joined(
    kind === "link" ? "symbolic link" : kind !== "file" && kind,
    similarity !== null && `${similarity}% the same`,
    before && after && before !== after && `mode ${before} → ${after}`,
    isNewProgram && "executable",
  );
}

/** @param {ChangedFile} file @param {Diff} diff @returns {import("./dom.js").Child[]} */
function diffBody(file, diff) {
  const { body, sizes, lines, masked } = diff;
  if (body !== "text") {
    const known = sizes.flatMap((bytes) => (bytes === null ? [] : size(bytes)));
    return [empty(BODIES_WITHOUT_LINES[body], known.join(" → "))];
  }
  if (!lines.length) {
    if (masked) return [empty("All that has changed is masked")];
    if (file.kind !== "file") return [empty(`A ${file.kind} has no lines to show`)];
    return [empty(sizes.includes(null) ? "An empty file" : "Its content is the same")];
  }
  const digits = String(Math.max(...lines.flatMap((line) => [line.old ?? 0, line.new ?? 0])));
  const rows = lines.flatMap((line) => [
    line.skipped > 0 && el("div.gap", plural(line.skipped, "unchanged line")),
    diffLine(line),
    !line.ending && file.kind === "file" && el("div.gap", "No line break at the end"),
  ]);
  return [
    partLinks(diff, "top"),
    h("div.mono.code", { "--digits": digits.length }, ...rows),
    partLinks(diff, "bottom"),
  ];
}

/** @param {DiffLine} line */
function diffLine({ old, new: now, text, cut, ending }) {
  const [tag, sign] = old === null ? ["ins", "+"] : now === null ? ["del", "−"] : ["span", ""];
  // A tab is the one control character that is not escaped here, as it indents code.
  const pieces = text.split(/(\t+)/).map((piece, index) => (index % 2 ? new Text(piece) : piece));
  return el(
    `div.line.${tag}`,
    el("span.number", joined(old)),
    el("span.number", joined(now)),
    el("span.sign", sign),
    el(
      `${tag}.text`,
      ...pieces,
      cut > 0 && el("span.aside", ` … ${size(cut)} more, which sandbox diff shows`),
      ending === "\r\n" && el("span.aside", "\r"),
    ),
  );
}

/** @param {Diff} diff @param {string} place */
function partLinks({ part, parts }, place) {
  /** @param {string} label @param {number} to */
  const link = (label, to) =>
    to >= 0 &&
    to < parts &&
    h("a", { href: routeWith({ part: to || "" }), "data-key": `${label} ${place}` }, label);
  const where = el("span.dim", `Part ${number(part + 1)} of ${number(parts)}`);
  return parts > 1 && el("p.parts", where, link("Previous", part - 1), link("Next", part + 1));
}
