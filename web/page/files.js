// What the run has done to each file. In the workspace the checkpoints say that, if there are any,
// so that every view agrees with Changes. Elsewhere it is worked out from the events.

import { el, verdictCount } from "./dom.js";
import { fileOf, grouped, listDistinct, searcher } from "./groups.js";
import { linkTo, navigate, routeValue, routeWith } from "./route.js";
import { shownPath, statusWord } from "./status.js";
import { escapeUnsafe, joined, shortened } from "./text.js";

/** @typedef {import("./log.js").Log} Log */
/** @typedef {import("./log.js").Entry} Entry */
/** @typedef {import("./file-trace.js").Outcome & {change?: import("./checkpoints.js").ChangedFile}} FileState */

const EVENT_FILTERS = ["host", "path", "tool", "secret", "program", "kind", "from", "to"];

/** The state of each changed path. Also gives each entry its file's last path. @param {Log} log */
export function fileStates(log) {
  /** @type {Map<string, FileState>} */
  const states = new Map(log.trace.outcomes());
  const recorded = log.checkpoints.whole;
  /** @type {Map<string | undefined, string>} */
  const newPaths = new Map();
  if (recorded) {
    for (const [path, { status }] of states) {
      if (status !== "temporary" && log.relativePath(path) !== path) states.delete(path);
    }
    const absolute = (/** @type {string} */ path) => `${log.start?.workspace}/${path}`;
    for (const change of recorded.files) {
      const [path, from] = [absolute(change.path), change.from ? absolute(change.from) : undefined];
      // A path is listed twice if its type has changed, as from a file to a link.
      const status = states.get(path)?.change ? "modified" : change.status;
      states.set(path, { status, from, change });
      if (from) newPaths.set(from, path);
    }
  }
  for (const entry of log.entries) {
    const path = entry.traced?.path;
    entry.lastPath = path && states.get(path)?.change ? path : (newPaths.get(path) ?? path);
  }
  return states;
}

/** One commit writes dozens of files under .git. @param {string} path */
export const isInGit = (path) => path.includes("/.git/");

/** @param {FileState | undefined} state */
export const isChanged = (state) => Boolean(state && state.status !== "temporary");

/**
 * The rows of the Files view: each file that has one of the entries, and those that have changed with
 * no event of their own, such as the files in a renamed directory.
 * @param {Log} log @param {Map<string, FileState>} states @param {Entry[]} entries
 * @returns {import("./list.js").Rows}
 */
export function fileRows(log, states, entries) {
  const groups = new Map(grouped(entries, fileOf).map((group) => [group.key, group]));
  const isFiltered = EVENT_FILTERS.some(routeValue) || routeValue("action") === "Blocked";
  const matches = searcher() ?? (() => true);
  const withEvents = new Set(log.entries.flatMap(fileOf));
  const withoutEvents = [...states].flatMap(([path, state]) => {
    if (isFiltered || withEvents.has(path) || !isChanged(state)) return [];
    return matches(escapeUnsafe(joined(path, state.from)).toLowerCase()) ? path : [];
  });
  const rows = [...groups.keys(), ...withoutEvents].map((path) => {
    const [group, state] = [groups.get(path), states.get(path)];
    const rank = isInGit(path) ? 2 : Number(!isChanged(state));
    return { path, group, state, rank, blocked: group?.blocked ?? 0 };
  });
  rows.sort((a, b) => b.blocked - a.blocked || a.rank - b.rank || (a.path < b.path ? -1 : 1));
  const at = (/** @type {number} */ index) => /** @type {(typeof rows)[0]} */ (rows[index]);
  return {
    length: rows.length,
    open(index) {
      const { path, group, state } = at(index);
      if (!group && state?.change) navigate(linkTo("changes", { file: state.change.id }));
      else navigate(routeWith({ view: "timeline", path }));
    },
    cells(index) {
      const { path, group, state, blocked } = at(index);
      const who =
        group && listDistinct(group, ({ event }) => (event.process ? [event.process] : []));
      const remark = joined(
        state?.from && `from ${log.relativePath(state.from)}`,
        group && listDistinct(group, (entry) => [entry.verb]),
        who && `by ${who}`,
      );
      return [
        el(
          "span.name.mono",
          shortened(state?.change ? shownPath(state.change) : log.relativePath(path)),
        ),
        el("span.change", state && statusWord(state.status)),
        el("span.remark.dim", shortened(remark)),
        verdictCount("Allowed", group?.allowed ?? 0),
        verdictCount("Blocked", blocked),
      ];
    },
  };
}
