// Filters, searches and groups the entries of a log.

import { outcomeText, refused, swapped, unswapped } from "./log.js";
import { routeValue } from "./route.js";
import { escapeUnsafe } from "./text.js";

/** @typedef {import("./log.js").Entry} Entry */
/**
 * @typedef {object} Group
 * @property {string} key
 * @property {Entry[]} entries
 * @property {Entry} head The first entry.
 * @property {number} allowed
 * @property {number} blocked
 * @property {number} [depth] Its depth in the tree of programs.
 */

/** The one path under which a file event is counted. @param {Entry} entry */
export const fileOf = ({ event, lastPath }) =>
  event.kind === "file" ? [lastPath ?? event.path ?? ""] : [];

/**
 * The properties by which entries are grouped and filtered. Each function returns an entry's values.
 * @satisfies {Record<string, (entry: Entry) => string[]>}
 */
export const FACETS = {
  host: ({ event, target }) => (event.kind === "network" ? [event.host ?? target] : []),
  // A file's events are found by its last path too, so that they stay together through a rename.
  path: (entry) => (entry.event.kind === "file" ? [entry.event.path ?? "", ...fileOf(entry)] : []),
  tool: ({ event, target }) => (event.kind === "tool" ? [target] : []),
  secret: (entry) => [...new Set([...swapped(entry), ...unswapped(entry), ...refused(entry)])],
  // A program is identified by the `seq` of its exec event. Its other events have that as `by`.
  program: ({ event, action }) => {
    if (event.kind === "process" && action === "Allowed") return [String(event.seq)];
    return event.by ? [String(event.by)] : [];
  },
  kind: ({ event }) => [event.kind],
  action: ({ action }) => (action ? [action] : []),
};

/** The entries that pass the route's search and filters, except the time filter. @param {Entry[]} entries */
export function matching(entries) {
  const tests = Object.entries(FACETS).flatMap(([name, keys]) => {
    const wanted = routeValue(name);
    return wanted
      ? [(/** @type {Entry} */ entry) => keys(entry).some((key) => key === wanted)]
      : [];
  });
  const matches = searcher();
  if (matches) tests.push((entry) => matches(textOf(entry)));
  return tests.length ? entries.filter((entry) => tests.every((test) => test(entry))) : entries;
}

/**
 * Returns a function that tests lower-case text against the search, or null if the search is empty.
 * The text must contain every word, and no word that was typed after a `!`.
 */
export function searcher() {
  const words = routeValue("q")
    .toLowerCase()
    .match(/!?[^\s!]\S*/g);
  /** @param {string} text */
  const matches = (text) =>
    !words?.some((word) => (word[0] === "!" ? text.includes(word.slice(1)) : !text.includes(word)));
  return words && matches;
}

/** @param {Entry} entry */
function textOf(entry) {
  if (entry.searched === undefined) {
    const { kind, protocol, port, path, rule, process } = entry.event;
    const shown = [
      entry.action,
      entry.verb,
      entry.target + entry.rest,
      outcomeText(entry),
      entry.outcome?.result,
    ];
    const words = [...shown, kind, protocol, port, path, rule, process, ...FACETS.secret(entry)];
    entry.searched = escapeUnsafe(words.join(" ")).toLowerCase();
  }
  return entry.searched;
}

/** Groups entries by their keys, in order of first appearance. @param {Entry[]} entries @param {(entry: Entry) => string[]} keys */
export function grouped(entries, keys) {
  /** @type {Map<string, Group>} */
  const groups = new Map();
  for (const entry of entries) {
    for (const key of keys(entry)) {
      const group = groups.get(key) ?? { key, entries: [], head: entry, allowed: 0, blocked: 0 };
      groups.set(key, group);
      group.entries.push(entry);
      if (entry.action) group[entry.action === "Allowed" ? "allowed" : "blocked"] += entry.count;
    }
  }
  return [...groups.values()];
}

/** @param {Group[]} groups */
export const busiest = (groups) =>
  groups.toSorted((a, b) => b.allowed + b.blocked - a.allowed - a.blocked);

/** @param {Group[]} groups @param {"allowed" | "blocked"} side */
export const total = (groups, side) => groups.reduce((sum, group) => sum + group[side], 0);

/** Lists the first four distinct keys of a group's entries. @param {Group} group @param {(entry: Entry) => string[]} keys */
export function listDistinct(group, keys) {
  const found = [...new Set(group.entries.flatMap(keys))];
  return found.slice(0, 4).join(", ") + (found.length > 4 ? ` and ${found.length - 4} more` : "");
}

/** Orders programs as a tree, each under the program that started it. @param {Group[]} programs */
export function asTree(programs) {
  const known = new Set(programs.map((program) => program.key));
  /** @type {Map<string, Group[]>} */
  const children = new Map();
  for (const program of programs) {
    const { seq, by } = program.head.event;
    // Only a link to an earlier event counts, so that there can be no loop.
    const isLinked = String(seq) === program.key && by && by < seq && known.has(String(by));
    const parent = isLinked ? String(by) : "";
    const siblings = children.get(parent) ?? [];
    children.set(parent, siblings);
    siblings.push(program);
  }
  const tree = [];
  const waiting = (children.get("") ?? []).toReversed();
  for (let next = waiting.pop(); next; next = waiting.pop()) {
    tree.push(next);
    for (const child of children.get(next.key)?.toReversed() ?? []) {
      waiting.push({ ...child, depth: (next.depth ?? 0) + 1 });
    }
  }
  return tree;
}
