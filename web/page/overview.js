// The first screen of a run: what it did, what was stopped, and what to change.

import { chart } from "./chart.js";
import { inspect } from "./detail.js";
import { button, el, empty, h, icon } from "./dom.js";
import { among, busiest, FACETS, grouped, total } from "./groups.js";
import { swapped } from "./log.js";
import { remedy } from "./remedy.js";
import { linkTo } from "./route.js";
import { joined, number, plural, shortened } from "./text.js";

/** @typedef {import("./groups.js").Group} Group */
/** @typedef {import("./log.js").Log} Log */
/** @typedef {import("./log.js").Entry} Entry */

const MOST_STOPS = 12;
const MOST_DEEDS = 4;
const MOST_REVIEWS = 100;
const NO_CHANGE = ["read", "hide", "freeze"];

/** @param {Log} log */
export function overview(log) {
  const done = log.entries.filter((entry) => entry.action === "Allowed");
  const hosts = busiest(grouped(done, FACETS.host));
  const programs = busiest(
    grouped(done, (it) => (it.event.kind === "process" ? [nameOf(it)] : [])),
  );
  const files = busiest(
    grouped(done, (it) => (NO_CHANGE.includes(it.verb) ? [] : FACETS.path(it))),
  );
  const tools = busiest(grouped(done, FACETS.tool));
  const secrets = busiest(grouped(done, swapped));
  const stops = busiest(grouped(log.entries, (it) => (it.action === "Blocked" ? [cause(it)] : [])));
  const learned = busiest(
    grouped(done, ({ event }) => (event.suggestion ? [event.suggestion] : [])),
  );
  const failed = busiest(grouped(done, (it) => (it.outcome?.error ? [it.target] : [])));
  const isWhole = !(log.state.live || log.state.more || log.state.omitted);
  const calm = isWhole
    ? empty("Nothing was blocked", !learned.length && "The policy needs no change.")
    : empty("Nothing has been blocked so far");
  const changes = [
    causes(log, "What was stopped", stops, blockedLink()) ||
      el("section.card", el("h2", "What was stopped"), calm),
    causes(
      log,
      "Unlisted, and let through by --learn",
      learned,
      linkTo("timeline", { q: "--learn" }),
    ),
    causes(log, "Allowed, but failed", failed, linkTo("timeline", { q: "failed:" })),
  ];
  const parts = [
    deeds("Hosts", hosts, (host) => [host, { host }]),
    deeds("Tools", tools, (tool) => [tool, { tool }]),
    deeds("Secrets", secrets, (secret) => [secret, { secret }]),
    deeds("Files", files, (path) => [log.near(path), { path }]),
    deeds("Programs", programs, (name) => [name, { kind: "process", q: name }]),
  ].filter(Boolean);
  if (!parts.length)
    parts.push(empty("Nothing is logged", "No call, program or change of a file."));
  const did = el("section.card.did", el("h2", "What it did"), ...parts);
  return [
    review(log),
    tiles({ stops, hosts, programs, files, secrets, tools }),
    chart(log, log.entries),
    el("div.columns", el("div", ...changes), did),
  ];
}

/** @param {Entry} entry */
const nameOf = ({ event, target }) => event.process ?? target;

/** Entries with one cause have one remedy. @param {Entry} entry */
function cause({ event: { kind, suggestion, reason, needs }, target }) {
  return JSON.stringify([kind, suggestion ?? [target, needs ?? reason]]);
}

const blockedLink = () => linkTo("timeline", { action: "Blocked" });

/** @param {Record<"stops" | "hosts" | "programs" | "files" | "secrets" | "tools", Group[]>} groups */
function tiles({ stops, hosts, programs, files, secrets, tools }) {
  const [blocked, calls] = [total(stops, "blocked"), total(hosts, "allowed")];
  const started = total(programs, "allowed");
  // Every run starts a program. A log that shows none does not record programs or changes.
  const known = (/** @type {number} */ count) => (count || started ? count : null);
  const notes = {
    stops: `from ${plural(stops.length, "cause")}`,
    hosts: `to ${plural(hosts.length, "host")}`,
    programs: `of ${plural(programs.length, "kind")}`,
    files: `in ${plural(total(files, "allowed"), "step")}`,
    secrets: `in ${plural(total(secrets, "allowed"), "swap")}`,
    tools: `of ${plural(tools.length, "tool")}`,
  };
  return el(
    "div.tiles",
    tile(blocked ? "blocked" : "allowed", "Blocked", blockedLink(), blocked, notes.stops),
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
    tile("file", "Files changed", linkTo("files"), known(files.length), notes.files),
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
  const items = files.slice(0, MOST_REVIEWS).map(({ path, reason }) => {
    return el("li", el("bdi.mono", log.near(path)), el("span.dim", reason));
  });
  const hidden = files.length - items.length;
  return el(
    "section.review",
    icon("warning"),
    el("h2", `Review ${plural(files.length, "file")} that could run outside the sandbox`),
    el("ul", ...items, hidden > 0 && el("li", `and ${number(hidden)} more, in the last event`)),
  );
}

/** @param {Log} log @param {string} title @param {Group[]} groups @param {string} href */
function causes(log, title, groups, href) {
  const items = groups.slice(0, MOST_STOPS).map((group) => {
    // A lookup says less than the call that followed it.
    const entry = group.entries.find((it) => it.event.protocol !== "dns") ?? group.head;
    const { event, verb, target, rest, outcome } = entry;
    const isWholeHost = event.kind === "network" && !event.suggestion?.includes(" ");
    const name = isWholeHost || event.kind === "tool" ? target : `${verb} ${target}${rest}`;
    const who = among(group, (it) => (it.event.process ? [it.event.process] : []));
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
 * @param {string} title @param {Group[]} groups
 * @param {(key: string) => [string, import("./route.js").Changes]} describe A name and a filter.
 */
function deeds(title, groups, describe) {
  const items = groups.slice(0, MOST_DEEDS).map(({ key, allowed }) => {
    const [name, filter] = describe(key);
    const share = allowed / (groups[0]?.allowed || 1);
    const attributes = {
      href: linkTo("timeline", filter),
      "--share": share,
      "data-key": title + key,
    };
    return h("a.deed", attributes, el("bdi.mono", shortened(name)), el("span", number(allowed)));
  });
  const hidden = groups.length - items.length;
  const heading = el(
    "h3",
    title,
    hidden > 0 && el("span", `${MOST_DEEDS} of ${number(groups.length)}`),
  );
  return items.length > 0 && el("div", heading, ...items);
}
