// The timeline, and the views by host, process, file, secret and tool.

import { chart } from "./chart.js";
import { inspect, inspected } from "./detail.js";
import { el, empty, h, icon, patch, verdict, verdictCount } from "./dom.js";
import { fileRows, fileStates } from "./files.js";
import { asTree, busiest, FACETS, fileOf, grouped, listDistinct, matching } from "./groups.js";
import { List } from "./list.js";
import { outcomeText, swapped, unswapped } from "./log.js";
import { linkTo, navigate, routeValue, routeWith } from "./route.js";
import { duration, joined, number, plural, preciseClock, shortened, size } from "./text.js";

/** @typedef {import("./groups.js").Group} Group */
/** @typedef {import("./log.js").Log} Log */
/** @typedef {import("./log.js").Entry} Entry */
/**
 * @typedef {object} Grouping
 * @property {keyof typeof FACETS} facet
 * @property {string} noun
 * @property {string} about The heading of what `describe` returns.
 * @property {(groups: Group[]) => Group[]} order
 * @property {(group: Group) => string} describe
 */

/** @type {Record<string, Grouping>} */
const GROUPINGS = {
  hosts: {
    facet: "host",
    noun: "host",
    about: "Traffic",
    order: busiest,
    describe(group) {
      /** @param {"bytes_sent" | "bytes_received"} way */
      const sum = (way) =>
        size(group.entries.reduce((n, entry) => n + (entry.outcome?.[way] ?? 0), 0));
      const secrets = listDistinct(group, swapped);
      const traffic = `${sum("bytes_sent")} up, ${sum("bytes_received")} down`;
      return group.allowed
        ? joined(traffic, secrets && `with ${secrets}`)
        : outcomeText(group.head);
    },
  },
  processes: {
    facet: "program",
    noun: "program",
    about: "Touched",
    order: asTree,
    describe(group) {
      const files = grouped(group.entries, fileOf).length;
      return joined(
        listDistinct(group, FACETS.host),
        listDistinct(group, FACETS.tool),
        files && plural(files, "file"),
      );
    },
  },
  secrets: {
    facet: "secret",
    noun: "secret",
    about: "Where it went",
    order: busiest,
    describe(group) {
      /** @param {(entry: Entry) => string[]} names */
      const hosts = (names) =>
        listDistinct(group, (entry) =>
          entry.action === "Allowed" && names(entry).includes(group.key) ? [entry.target] : [],
        );
      const [real, fake] = [hosts(swapped), hosts(unswapped)];
      const blocked = listDistinct(group, (entry) =>
        entry.action === "Blocked" ? [entry.target] : [],
      );
      return joined(
        real && `swapped in for ${real}`,
        fake && `only its placeholder to ${fake}`,
        blocked && `refused for ${blocked}`,
      );
    },
  },
  tools: {
    facet: "tool",
    noun: "tool",
    about: "How it went",
    order: busiest,
    describe(group) {
      if (!group.allowed) return outcomeText(group.head);
      const ends = group.entries.flatMap((entry) => entry.outcome ?? []);
      const took = ends.reduce((sum, end) => sum + (end.duration_ms ?? 0), 0);
      const failed = ends.filter((end) => end.error).length;
      const secrets = listDistinct(group, swapped);
      return joined(
        ends.length && `${duration(took)} in all`,
        failed && `${number(failed)} failed`,
        secrets && `with ${secrets}`,
      );
    },
  },
};

/** Makes a view's frame, and returns the function that draws its content. @param {HTMLElement} parent @param {string} view */
export function listView(parent, view) {
  const [top, headings, emptyNotice, list] = [
    el("div.top"),
    el("div.headings"),
    el("div"),
    new List(view),
  ];
  const grouping = GROUPINGS[view];
  const { noun, classes, names } = tableOf(view);
  const table = el(`div.card.table.${classes}`, headings, emptyNotice, list.element);
  patch(headings, ...names.map((name) => el("span", name)));
  parent.replaceChildren(top, table);
  let [drawnRoute, drawnState] = ["", ""];
  /** @param {Log} log */
  return (log) => {
    const now = JSON.stringify([location.hash, log.state, log.checkpoints.revision]);
    if (now === drawnState) return;
    const usesFiles = view === "files" || view === "processes" || routeValue("path");
    const states = usesFiles ? fileStates(log) : new Map();
    const entries = matching(log.entries);
    const [from, to] = [
      Number(routeValue("from") || -Infinity),
      Number(routeValue("to") || Infinity),
    ];
    const within = entries.filter(({ time }) => time >= from && time < to);
    const rows = grouping
      ? groupRows(log, within, grouping)
      : view === "files"
        ? fileRows(log, states, within)
        : eventRows(log, within);
    patch(top, view === "timeline" && chart(log, entries), filters(log, plural(rows.length, noun)));
    const none =
      within.length < log.entries.length
        ? empty(
            `No ${noun} matches`,
            h("a", { href: linkTo(view) }, "Clear the search and the filters"),
          )
        : empty(`No ${noun} is in this log`, log.state.live && "The run is still going.");
    patch(emptyNotice, !rows.length && none);
    list.element.hidden = !rows.length;
    list.show(rows, drawnRoute !== location.hash);
    [drawnRoute, drawnState] = [location.hash, now];
  };
}

/** What a view's rows are, and the headings of its columns. @param {string} view */
function tableOf(view) {
  const [grouping, verdicts] = [GROUPINGS[view], ["Allowed", "Blocked"]];
  if (grouping) {
    const { noun, about } = grouping;
    return { noun, classes: "groups", names: [noun, about, ...verdicts] };
  }
  return view === "files"
    ? {
        noun: "file",
        classes: "groups.files",
        names: ["File", "Change", "What happened", ...verdicts],
      }
    : {
        noun: "event",
        classes: "events",
        names: ["Time", "Action", "Event", "Process", "Outcome"],
      };
}

/** @param {Log} log @param {string} count */
function filters(log, count) {
  /** @param {string} key @param {Record<string, string>} choices */
  const choice = (key, choices) => {
    const links = Object.entries(choices).map(([value, label]) => {
      const current = routeValue(key) === value && "true";
      const href = routeWith({ [key]: value });
      return h("a", { href, "aria-current": current, "data-key": `${key} ${value}` }, label);
    });
    return h("div.choice", { role: "group", "aria-label": key }, ...links);
  };
  const labels = {
    host: routeValue("host"),
    path: log.relativePath(routeValue("path")),
    secret: routeValue("secret"),
    tool: routeValue("tool"),
    program: commandOf(log, routeValue("program")),
    from: `${preciseClock(Number(routeValue("from")))} to ${preciseClock(Number(routeValue("to")))}`,
  };
  const chips = Object.entries(labels).map(([key, label]) => {
    const href = routeWith(key === "from" ? { from: "", to: "" } : { [key]: "" });
    const parts = [el("span.dim", key), el("bdi.mono", shortened(label, 120)), icon("close")];
    return routeValue(key) && h("a.chip", { href, title: "Remove this filter" }, ...parts);
  });
  return el(
    "div.filters",
    choice("action", { "": "All", Allowed: "Allowed", Blocked: "Blocked" }),
    routeValue("view") === "timeline" &&
      choice("kind", {
        "": "All",
        network: "Network",
        process: "Processes",
        file: "Files",
        tool: "Tools",
      }),
    ...chips,
    h("span.count.dim", { role: "status", "aria-live": log.state.live && "off" }, count),
  );
}

/** @param {Log} log @param {string} seq */
function commandOf(log, seq) {
  const entry = log.bySeq.get(Number(seq));
  return entry ? entry.target + entry.rest : `the program of event ${seq}`;
}

/** @param {Log} log @param {Entry[]} entries @returns {import("./list.js").Rows} */
function eventRows(log, entries) {
  const at = (/** @type {number} */ index) => /** @type {Entry} */ (entries[index]);
  return {
    length: entries.length,
    follows: log.state.live,
    open: (index, byKey) => inspect(at(index), byKey),
    visit: (index) => inspected && inspect(at(index), false),
    cells(index) {
      const entry = at(index);
      const { event, action, verb, target, rest, count, outcome } = entry;
      return [
        el("span.time.dim", preciseClock(entry.time)),
        action && verdict(action),
        el(
          "span.event",
          icon(event.kind),
          el("span.verb.mono.dim", shortened(verb)),
          el("span.mono", el("bdi", shortened(target)), el("bdi.rest", shortened(rest))),
          swapped(entry).length > 0 && h("span.key", { title: "With a secret" }, icon("secret")),
          count > 1 && el("span.times", `${number(count)}×`),
        ),
        el("span.who.dim", joined(event.process)),
        el(
          outcome?.error ? "span.remark.failed" : "span.remark.dim",
          shortened(joined(outcomeText(entry))),
        ),
      ];
    },
  };
}

/** @param {Log} log @param {Entry[]} entries @param {Grouping} grouping @returns {import("./list.js").Rows} */
function groupRows(log, entries, { facet, order, describe }) {
  const groups = order(grouped(entries, FACETS[facet]));
  const at = (/** @type {number} */ index) => /** @type {Group} */ (groups[index]);
  /** @type {Map<Group, string>} */
  const described = new Map();
  return {
    length: groups.length,
    open: (index) => navigate(routeWith({ view: "timeline", [facet]: at(index).key })),
    cells(index) {
      const group = at(index);
      const name = facet === "program" ? commandOf(log, group.key) : log.relativePath(group.key);
      if (!described.has(group)) described.set(group, shortened(describe(group)));
      const depth = { "--depth": Math.min(group.depth ?? 0, 12) };
      return [
        h(`span.name.mono${group.depth ? ".child" : ""}`, depth, shortened(name)),
        el("span.remark.dim", described.get(group)),
        verdictCount("Allowed", group.allowed),
        verdictCount("Blocked", group.blocked),
      ];
    },
  };
}
