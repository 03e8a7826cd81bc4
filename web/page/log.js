// Turns a run's events into entries, which have the same shape for every kind of event.

import { Checkpoints } from "./checkpoints.js";
import { FileTrace } from "./file-trace.js";
import { duration, joined, number, shellWords } from "./text.js";

/**
 * A line of the log. Only the fields of its own kind are sure to have these types.
 * @typedef {{seq: number, time: string, run: string, kind: string} & Partial<{
 *   action: "Allowed" | "Blocked", rule: string, reason: string, count: number, of: number,
 *   pid: number, parent: number, process: string, by: number,
 *   protocol: string, host: string, port: number, method: string, path: string,
 *   suggestion: string, hint: string, secrets: string[], unswapped: string[], refused: string[],
 *   status: number, bytes_sent: number, bytes_received: number, duration_ms: number,
 *   scrubbed: number, issued: string, error: string,
 *   command: string[], truncated: boolean, cwd: string, op: string, from: string, needs: string,
 *   server: string, tool: string, arguments: string, result: string,
 *   objects: string[], more_objects: number, bytes_read: number, rows: number,
 *   phase: string, workspace: string, policy: string, pinned: boolean, layers: string[], exit: number,
 *   review: {path: string, reason: string}[], lost: number,
 * }>} LogEvent
 */

/**
 * @typedef {object} Entry
 * @property {LogEvent} event For an unknown kind, only the fields that all kinds have.
 * @property {object} line The whole event, as it was logged.
 * @property {number} time
 * @property {"Allowed" | "Blocked" | undefined} action
 * @property {number} count How many times it happened.
 * @property {string} verb
 * @property {string} target
 * @property {string} rest What follows the target.
 * @property {LogEvent} [outcome] The `result` event of this call.
 * @property {boolean} [overruled] The call was allowed, and then blocked by a later check.
 * @property {import("./file-trace.js").TracedFile} [traced] The file of an Allowed file event.
 * @property {string} [lastPath] The path at which that file ended up, as `fileStates` found it.
 * @property {string} [searched] A cache of its searchable text, in lower case.
 */

const KINDS = ["run", "network", "process", "file", "tool"];
const COMMON_FIELDS = ["v", "seq", "time", "run", "kind", "action", "hash"];

export class Log {
  /** @type {Entry[]} */
  entries = [];
  /** @type {Map<number, Entry>} */
  bySeq = new Map();
  /** @type {LogEvent | undefined} */
  start;
  /** @type {LogEvent | undefined} */
  end;
  first = Infinity;
  last = -Infinity;
  /** @type {Omit<import("./source.js").Batch, "events">} */
  state = { offset: 0, more: true, live: false, omitted: 0, editable: false };
  trace = new FileTrace();
  /** @type {Checkpoints} */
  checkpoints = new Checkpoints(this);

  /** @param {string} id */
  constructor(id) {
    this.id = id;
  }

  /** @param {import("./source.js").Batch} batch */
  addBatch({ events, ...state }) {
    this.state = state;
    for (const event of events) this.#add(event);
    if (events.length) this.entries = this.entries.filter((entry) => !entry.overruled);
  }

  /** Makes a path relative to the workspace, if it lies there. @param {string} path */
  relativePath(path) {
    const top = this.start?.workspace;
    return top && path.startsWith(`${top}/`) ? path.slice(top.length + 1) : path;
  }

  /** @param {LogEvent} line */
  #add(line) {
    const time = Date.parse(line.time) || Math.max(this.last, 0);
    this.first = Math.min(this.first, time);
    this.last = Math.max(this.last, time);
    const call = this.bySeq.get(line.of ?? -1);
    if (line.kind === "result") {
      if (call) Object.assign(call, { outcome: line, searched: undefined });
      return;
    }
    const isCall = line.kind === "network" || line.kind === "tool";
    if (isCall && line.action !== "Allowed" && call?.action === "Allowed") {
      call.overruled = true;
    }
    if (line.kind === "run" && line.phase === "start") this.start ??= line;
    if (line.kind === "run" && line.phase === "end") this.end = line;
    const { seq, run, kind } = line;
    const event = KINDS.includes(kind) ? line : { seq, run, kind, time: line.time };
    const action = line.action === "Allowed" || line.action === "Blocked" ? line.action : undefined;
    const [verb = "", target = "", rest = ""] = this.#describe(line);
    const traced = kind === "file" && action === "Allowed" ? this.trace.add(line) : undefined;
    const entry = {
      event,
      line,
      time,
      action,
      count: event.count ?? 1,
      verb,
      target,
      rest,
      traced,
    };
    this.entries.push(entry);
    this.bySeq.set(seq, entry);
  }

  /** Returns the entry's verb, target and rest. @param {LogEvent} event */
  #describe(event) {
    const path = event.path ?? "";
    switch (event.kind) {
      case "network":
        return [event.method ?? event.protocol, hostAndPort(event), path];
      case "process": {
        const [program = path, ...rest] = event.command ?? [];
        return ["exec", shellWords([program]), ` ${shellWords(rest)}${event.truncated ? "…" : ""}`];
      }
      case "file": {
        const from =
          event.from &&
          `${event.op === "rename" ? " from" : " to"} ${this.relativePath(event.from)}`;
        return [event.op, this.relativePath(path), from ?? ""];
      }
      case "tool":
        return ["tool", `${event.server}/${event.tool}`, event.arguments && ` ${event.arguments}`];
      case "run":
        if (event.phase === "start") return ["start", shellWords(event.command ?? [])];
        if (event.phase === "exec") return ["exec", shellWords(event.command ?? [])];
        if (event.phase === "end") return ["end", `exit ${event.exit ?? "unknown"}`];
        return ["reload", event.error ? "the old rules stay" : "new network rules"];
      default: {
        const fields = Object.entries(event).filter(([key]) => !COMMON_FIELDS.includes(key));
        return [event.kind, "", JSON.stringify(Object.fromEntries(fields))];
      }
    }
  }
}

/** The host, with its port unless that is the protocol's default. @param {LogEvent} call */
function hostAndPort({ host, port, protocol }) {
  const defaultPort =
    protocol === "http" ? 80 : protocol === "https" || protocol === "tls" ? 443 : null;
  const name = host ?? "an unknown host";
  if (!port || port === defaultPort) return name;
  return name.includes(":") ? `[${name}]:${port}` : `${name}:${port}`;
}

/** The secrets that were swapped in. @param {Entry} entry */
export const swapped = ({ event, outcome }) =>
  event.kind === "network" || event.kind === "tool"
    ? [...new Set([event.secrets ?? [], outcome?.secrets ?? []].flat())]
    : [];

/** The secrets whose placeholder travelled unchanged. @param {Entry} entry */
export const unswapped = ({ event }) => (event.kind === "network" && event.unswapped) || [];

/** The secrets whose placeholder a Blocked call carried. @param {Entry} entry */
export const refused = ({ event }) => (event.kind === "network" && event.refused) || [];

/** Why the entry was blocked, or else how it ended. @param {Entry} entry */
export function outcomeText({ event, outcome, action }) {
  if (action === "Blocked") return event.reason ?? "";
  if (outcome?.error) return `failed: ${outcome.error}`;
  const rows =
    outcome?.rows !== undefined && `${number(outcome.rows)} row${outcome.rows === 1 ? "" : "s"}`;
  return outcome
    ? joined(outcome.status, rows, duration(outcome.duration_ms ?? 0))
    : (event.error ?? "");
}
