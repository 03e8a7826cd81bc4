// The first screen of a run: what it did, what was stopped, and what to change.

import { chart } from "./chart.js";
import { inspect } from "./detail.js";
import { button, el, empty, h, icon } from "./dom.js";
import { fileStates, isChanged, isInGit } from "./files.js";
import { busiest, FACETS, fileOf, grouped, listDistinct, total } from "./groups.js";
import { swapped } from "./log.js";
import { remedy } from "./remedy.js";
import { linkTo } from "./route.js";
import { joined, number, plural, shortened } from "./text.js";

/** @typedef {import("./groups.js").Group} Group */
/** @typedef {import("./log.js").Log} Log */
/** @typedef {import("./log.js").Entry} Entry */

const MAX_CAUSES = 12;
const MAX_TOP_ITEMS = 4;
const MAX_FILES_TO_REVIEW = 100;
const READ_ONLY_VERBS = ["read", "hide", "freeze", "paste"];

/** @param {Log} log */
export function overview(log) {
  const done = log.entries.filter((entry) => entry.action === "Allowed");
  const hosts = busiest(grouped(done, FACETS.host));
  const programs = busiest(
    grouped(done, (entry) => (entry.event.kind === "process" ? [nameOf(entry)] : [])),
  );
  const states = fileStates(log);
  const files = busiest(
    grouped(done, (entry) => (READ_ONLY_VERBS.includes(entry.verb) ? [] : fileOf(entry))),
  ).filter(({ key }) => isChanged(states.get(key)) && !isInGit(key));
  const tools = busiest(grouped(done, FACETS.tool));
  const secrets = busiest(grouped(done, swapped));
  const blockedCauses = busiest(
    grouped(log.entries, (entry) => (entry.action === "Blocked" ? [cause(entry)] : [])),
  );
  const learned = busiest(
    grouped(done, ({ event }) => (event.suggestion ? [event.suggestion] : [])),
  );
  const failed = busiest(grouped(done, (entry) => (entry.outcome?.error ? [entry.target] : [])));
  const isWhole = !(log.state.live || log.state.more || log.state.omitted);
  const nothingBlocked = isWhole
    ? empty("Nothing was blocked", !learned.length && "The policy needs no change.")
    : empty("Nothing has been blocked so far");
  const changes = [
    causes(log, "What was stopped", blockedCauses, blockedLink()) ||
      el("section.card", el("h2", "What was stopped"), nothingBlocked),
    causes(
      log,
      "Unlisted, and let through by --learn",
      learned,
      linkTo("timeline", { q: "--learn" }),
    ),
    causes(log, "Allowed, but failed", failed, linkTo("timeline", { q: "failed:" })),
  ];
  const parts = [
    topList("Hosts", hosts, (host) => [host, { host }]),
    topList("Tools", tools, (tool) => [tool, { tool }]),
    topList("Secrets", secrets, (secret) => [secret, { secret }]),
    topList("Files", files, (path) => [log.relativePath(path), { path }]),
    topList("Programs", programs, (name) => [name, { kind: "process", q: name }]),
  ].filter(Boolean);
  if (!parts.length)
    parts.push(empty("Nothing is logged", "No call, program or change of a file."));
  const did = el("section.card.did", el("h2", "What it did"), ...parts);
  return [
    review(log),
    tiles({ blockedCauses, hosts, programs, secrets, tools }, changedFiles(log, states)),
    chart(log, log.entries),
    el("div.columns", el("div", ...changes), did),
  ];
}

/** @param {Entry} entry */
const nameOf = ({ event, target }) => event.process ?? target;

/** A key that is the same for entries that the same change would allow. @param {Entry} entry */
function cause({ event: { kind, suggestion, reason, needs }, target }) {
  return JSON.stringify([kind, suggestion ?? [target, needs ?? reason]]);
}

const blockedLink = () => linkTo("timeline", { action: "Blocked" });

/**
 * How many files of the workspace differ after the run, and the view that lists them.
 * @param {Log} log @param {ReturnType<typeof fileStates>} states
 */
function changedFiles(log, states) {
  const { whole, recording } = log.checkpoints;
  if (whole && recording) {
    const note = `in ${plural(recording.steps.length, "step")}`;
    return { count: whole.files.length, note, view: "changes" };
  }
  const hasWorkspace = Boolean(log.start?.workspace);
  const isCounted = (/** @type {string} */ path) =>
    isChanged(states.get(path)) &&
    !isInGit(path) &&
    !(hasWorkspace && log.relativePath(path) === path);
  const count = [...states.keys()].filter(isCounted).length;
  return { count, note: hasWorkspace ? "in the workspace" : "", view: "files" };
}

/**
 * @param {Record<"blockedCauses" | "hosts" | "programs" | "secrets" | "tools", Group[]>} groups
 * @param {ReturnType<typeof changedFiles>} files
 */
function tiles({ blockedCauses, hosts, programs, secrets, tools }, files) {
  const [blocked, calls] = [total(blockedCauses, "blocked"), total(hosts, "allowed")];
  const started = total(programs, "allowed");
  // Every run starts a program. If the log shows none, the run did not log programs or files, so a
  // count of 0 means unknown.
  const known = (/** @type {number} */ count) => (count || started ? count : null);
  const notes = {
    blockedCauses: `from ${plural(blockedCauses.length, "cause")}`,
    hosts: `to ${plural(hosts.length, "host")}`,
    programs: `of ${plural(programs.length, "kind")}`,
    secrets: `in ${plural(total(secrets, "allowed"), "swap")}`,
    tools: `of ${plural(tools.length, "tool")}`,
  };
  return el(
    "div.tiles",
    tile(blocked ? "blocked" : "allowed", "Blocked", blockedLink(), blocked, notes.blockedCauses),
    tile(
      "network",
      tools.length ? "Network calls" : "Calls allowed",
      linkTo("hosts"),
      calls,
      notes.hosts,
    ),
    tools.length > 0 &&
      tile("tool", "Tool calls", linkTo("tools"), total(tools, "allowed"), notes.tools),
    tile("process", "Programs run", linkTo("processes"), known(started), notes.programs),
    tile("file", "Files changed", linkTo(files.view), known(files.count), files.note),
    tile("secret", "Secrets used", linkTo("secrets"), secrets.length, notes.secrets),
  );
}

/** @param {string} kind @param {string} label @param {string} href @param {number | null} count @param {string} note */
function tile(kind, label, href, count, note) {
  const [value, words] = count === null ? ["–", "not logged"] : [number(count), count ? note : ""];
  const figure = el("span", el("strong", value), el("span.dim", ` ${words}`));
  return h(`a.tile.${kind}`, { href }, el("span.label", icon(kind), label), figure);
}

/** @param {Log} log */
function review(log) {
  const files = log.end?.review ?? [];
  if (!files.length) return el("div.absent");
  const items = files.slice(0, MAX_FILES_TO_REVIEW).map(({ path, reason }) => {
    return el("li", el("bdi.mono", log.relativePath(path)), el("span.dim", reason));
  });
  const hidden = files.length - items.length;
  return el(
    "section.review",
    icon("warning"),
    el("h2", `Review ${plural(files.length, "file")} that could run outside the sandbox`),
    el("ul", ...items, hidden > 0 && el("li", `and ${number(hidden)} more, in the last event`)),
  );
}

/** A card that lists each group with its remedy. @param {Log} log @param {string} title @param {Group[]} groups @param {string} href */
function causes(log, title, groups, href) {
  const items = groups.slice(0, MAX_CAUSES).map((group) => {
    // Prefer the call to the DNS lookup before it, which has fewer details.
    const entry = group.entries.find(({ event }) => event.protocol !== "dns") ?? group.head;
    const { event, verb, target, rest, outcome } = entry;
    const isWholeHost = event.kind === "network" && !event.suggestion?.includes(" ");
    const name = isWholeHost || event.kind === "tool" ? target : `${verb} ${target}${rest}`;
    const who = listDistinct(group, ({ event }) => (event.process ? [event.process] : []));
    const key = { "data-key": `inspect ${title} ${log.id} ${event.seq}` };
    return el(
      "li",
      icon(event.kind),
      el(
        "div.what",
        button("link.mono", key, () => inspect(entry, true), shortened(name)),
        el("p.dim", shortened(joined(event.reason ?? outcome?.error, who && `by ${who}`))),
      ),
      el("span.times", `${number(group.allowed + group.blocked)}×`),
      remedy(log, entry, title),
    );
  });
  const hidden = groups.length - items.length;
  const more = hidden > 0 && h("a.more", { href }, `and ${number(hidden)} more`);
  return items.length > 0 && el("section.card", el("h2", title), el("ul.causes", ...items), more);
}

/**
 * Lists the busiest groups, each with a bar for its share.
 * @param {string} title @param {Group[]} groups
 * @param {(key: string) => [string, import("./route.js").Changes]} describe A name and a filter.
 */
function topList(title, groups, describe) {
  const items = groups.slice(0, MAX_TOP_ITEMS).map(({ key, allowed }) => {
    const [name, filter] = describe(key);
    const share = allowed / (groups[0]?.allowed || 1);
    const attributes = {
      href: linkTo("timeline", filter),
      "--share": share,
      "data-key": title + key,
    };
    return h(
      "a.top-item",
      attributes,
      el("bdi.mono", shortened(name)),
      el("span", number(allowed)),
    );
  });
  const hidden = groups.length - items.length;
  const heading = el(
    "h3",
    title,
    hidden > 0 && el("span", `${MAX_TOP_ITEMS} of ${number(groups.length)}`),
  );
  return items.length > 0 && el("div", heading, ...items);
}
