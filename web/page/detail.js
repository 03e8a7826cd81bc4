// The side panel with the details of one event.

import { button, byId, el, h, icon, patch, refocus, verdict } from "./dom.js";
import { refused, swapped, unswapped } from "./log.js";
import { remedy } from "./remedy.js";
import { linkTo, redraw } from "./route.js";
import { duration, joined, number, preciseClock, shortened, size } from "./text.js";

/** The entry that the panel shows. @type {import("./log.js").Entry | undefined} */
export let inspected;
/** The element that had the focus before the panel opened. @type {Element | null} */
let opener = null;

/** @param {import("./log.js").Entry} entry @param {boolean} focus */
export function inspect(entry, focus) {
  inspected = entry;
  opener = document.activeElement;
  redraw();
  if (focus) byId("detail").focus();
}

export function closeDetail() {
  const hadFocus = byId("detail").contains(document.activeElement);
  inspected = undefined;
  byId("detail").hidden = true;
  if (hadFocus && opener) refocus(opener);
}

/** @param {import("./log.js").Log} log */
export function drawDetail(log) {
  if (!inspected) return;
  const { event, action, outcome, line, verb, target, rest } = inspected;
  const fix = remedy(log, inspected, "detail");
  const why = action === "Blocked" ? event.reason : event.rule;
  const isTool = event.kind === "tool";
  const closer = { "data-key": "close", "aria-label": "Close" };
  const json = [line, outcome].flatMap((logged) =>
    logged ? JSON.stringify(logged, null, 2).split("\n") : [],
  );
  byId("detail").hidden = false;
  patch(
    byId("detail"),
    el(
      "header",
      action && verdict(action),
      el("span.dim", `${event.kind} event ${event.seq}`),
      button("quiet", closer, closeDetail, icon("close")),
    ),
    el(
      "h2.mono",
      el("span.dim", `${verb} `),
      el("bdi", target),
      el("bdi.rest", isTool ? "" : rest),
    ),
    action &&
      (why || fix) &&
      el(
        `section.why.${action.toLowerCase()}`,
        why && el("h3", action === "Blocked" ? "Reason" : "Rule"),
        why && el(action === "Blocked" ? "p" : "p.mono", why),
        fix,
      ),
    el("dl", ...factsOf(log, inspected)),
    isTool && payload("Arguments", event.arguments, event.truncated),
    isTool && payload("Result", outcome?.result, outcome?.truncated, resultText),
    el("details", el("summary", "As logged"), el("pre", ...json.map((text) => el("div", text)))),
  );
}

/**
 * A tool's JSON, laid out for reading.
 * @param {string} title @param {string | undefined} json @param {boolean | undefined} isCut
 * @param {(json: string) => string | undefined} [gist] Returns text to show instead of the JSON, if it can.
 */
function payload(title, json, isCut, gist) {
  if (!json) return null;
  const lines = (gist?.(json) ?? indented(json)).split("\n");
  return el(
    "section.payload",
    el("h3", title),
    el("pre", ...lines.map((line) => el("div", line || " "))),
    isCut && el("p.dim", "The rest was too long for the log."),
  );
}

/** The text of a tool's result, if the result holds only text. @param {string} json */
function resultText(json) {
  try {
    /** @type {{content: {text?: unknown}[], structuredContent?: unknown}} */
    const { content, structuredContent } = JSON.parse(json);
    const isText = !structuredContent && content.every(({ text }) => typeof text === "string");
    return (isText && content.map(({ text }) => text).join("\n\n")) || undefined;
  } catch {
    return undefined;
  }
}

/**
 * Indents JSON without parsing it. The JSON may be cut off, and parsing would round long numbers.
 * @param {string} json
 */
function indented(json) {
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(Math.max(depth, 0), 12))}`;
  return json.replace(/"(?:[^"\\]|\\.)*"?|\{\}|\[\]|[{}[\],:]/g, (token) => {
    const [opens, closes] = [token === "{" || token === "[", token === "}" || token === "]"];
    depth += Number(opens) - Number(closes);
    if (opens || token === ",") return token + newLine();
    if (closes) return newLine() + token;
    return token === ":" ? ": " : token;
  });
}

/** @param {import("./log.js").Log} log @param {import("./log.js").Entry} entry */
function factsOf(log, entry) {
  const { event, outcome, action, count, time } = entry;
  const traffic = event.kind === "network" && outcome;
  const more = outcome?.more_objects ? [`and ${number(outcome.more_objects)} more`] : [];
  const objects = [...(outcome?.objects ?? []), ...more];
  const starter = log.bySeq.get(event.by ?? -1);
  /** @param {string | undefined} text @param {import("./route.js").Changes} filter */
  const link = (text, filter) => text && h("a.mono", { href: linkTo("timeline", filter) }, text);
  /** @param {unknown} text */
  const mono = (text) => (text ? el("span.mono", String(text)) : null);
  /** @type {Record<string, import("./dom.js").Child>} */
  const facts = {
    Time: joined(preciseClock(time), `${duration(time - log.first)} into the run`),
    Repeats: count > 1 && `stands for ${number(count)} alike`,
    [event.kind === "tool" ? "Rule" : "Deny rule"]: action === "Blocked" && mono(event.rule),
    Host: link(event.host, { host: event.host }),
    Tool: event.kind === "tool" && link(entry.target, { tool: entry.target }),
    Protocol: joined(event.protocol, event.port && `port ${event.port}`),
    Path: event.kind === "file" ? link(event.path, { path: event.path }) : mono(event.path),
    [event.op === "rename" ? "Old name" : "Target"]: mono(event.from),
    Directory: mono(event.cwd),
    Status: joined(outcome?.status),
    Error: outcome?.error ?? event.error,
    Took: outcome && duration(outcome.duration_ms ?? 0),
    Sent: traffic && size(traffic.bytes_sent ?? 0),
    Received: traffic && size(traffic.bytes_received ?? 0),
    Objects: objects.length > 0 && el("ul.mono", ...objects.map((path) => el("li", path))),
    Read: outcome?.bytes_read ? size(outcome.bytes_read) : null,
    Rows: outcome?.rows !== undefined && number(outcome.rows),
    Returned: event.kind === "tool" && outcome && size(outcome.bytes_received ?? 0),
    "Swapped in": mono(swapped(entry).join(", ")),
    "Not swapped": mono(unswapped(entry).join(", ")),
    Refused: mono(refused(entry).join(", ")),
    "Masked key": mono(event.hint),
    "Tokens kept as": outcome?.issued,
    Scrubbed: outcome?.scrubbed ? `a secret's value, ${number(outcome.scrubbed)}×` : null,
    Process: joined(event.process, event.pid && `pid ${event.pid}`),
    [event.kind === "process" ? "Started by" : "Command"]:
      starter && link(shortened(starter.target + starter.rest), { program: event.by }),
    Workspace: mono(event.workspace),
    Policy: mono(event.policy),
    Layers: event.kind === "run" && event.layers?.join(", "),
  };
  return Object.entries(facts).flatMap(([name, fact]) =>
    fact ? [el("dt", name), el("dd", fact)] : [],
  );
}
