// Questions about entries: which of them match, and what they add up to.

import { refused, remarkOn, swapped, unswapped } from "./log.js";
import { routed } from "./route.js";
import { spell } from "./text.js";

/** @typedef {import("./log.js").Entry} Entry */
/**
 * @typedef {object} Group
 * @property {string} key
 * @property {Entry[]} entries
 * @property {Entry} head The first of them.
 * @property {number} allowed
 * @property {number} blocked
 * @property {number} [depth] In a tree.
 */

/** What entries are grouped and filtered by. @satisfies {Record<string, (entry: Entry) => string[]>} */
export const FACETS = {
  host: ({ event, target }) => (event.kind === "network" ? [event.host ?? target] : []),
  path: ({ event }) => (event.kind === "file" ? [event.path ?? ""] : []),
  tool: ({ event, target }) => (event.kind === "tool" ? [target] : []),
  secret: (entry) => [...new Set([...swapped(entry), ...unswapped(entry), ...refused(entry)])],
  // A program is the event that started it, and all that names that event.
  program: ({ event, action }) => {
    if (event.kind === "process" && action === "Allowed") return [String(event.seq)];
    return event.by ? [String(event.by)] : [];
  },
  kind: ({ event }) => [event.kind],
  action: ({ action }) => (action ? [action] : []),
};

/** Those that pass the search and the filters in the URL, but for the time. @param {Entry[]} entries */
export function matching(entries) {
  const tests = Object.entries(FACETS).flatMap(([name, keys]) => {
    const wanted = routed(name);
    return wanted
      ? [(/** @type {Entry} */ entry) => keys(entry).some((key) => key === wanted)]
      : [];
  });
  const matches = searcher();
  if (matches) tests.push((entry) => matches(textOf(entry)));
  return tests.length ? entries.filter((entry) => tests.every((test) => test(entry))) : entries;
}

/** A test for text in lower case: it has each word, and none that was typed after a `!`. */
export function searcher() {
  const words = routed("q")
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
      remarkOn(entry),
      entry.outcome?.result,
    ];
    const words = [...shown, kind, protocol, port, path, rule, process, ...FACETS.secret(entry)];
    entry.searched = spell(words.join(" ")).toLowerCase();
  }
  return entry.searched;
}

/** In the order of their first entries. @param {Entry[]} entries @param {(entry: Entry) => string[]} keys */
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

/** The first few that differ. @param {Group} group @param {(entry: Entry) => string[]} keys */
export function among(group, keys) {
  const found = [...new Set(group.entries.flatMap(keys))];
  return found.slice(0, 4).join(", ") + (found.length > 4 ? ` and ${found.length - 4} more` : "");
}

/** Programs, each after the one that started it. @param {Group[]} programs */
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
