// The list of runs.

import { el, empty, patch, verdictCount } from "./dom.js";
import { searcher } from "./groups.js";
import { List } from "./list.js";
import { navigate, routeValue } from "./route.js";
import { dayAndClock, plural, shellWords, shortened } from "./text.js";

/**
 * @typedef {{run: string, time: string, command: string[], workspace: string | null,
 *   running: boolean, exit: number | null, allowed: number, blocked: number}} Summary
 * @typedef {{runs: Summary[], older: number}} Runs
 */

/** @param {boolean} running @param {number | null | undefined} exit */
export function runStatus(running, exit) {
  if (typeof exit === "number") return el(`span.pill.${exit ? "bad" : "good"}`, `Exit ${exit}`);
  return running ? el("span.pill.live", "Running") : el("span.pill.bad", "Cut off");
}

/** Makes the view's frame, and returns the function that draws its content. @param {HTMLElement} parent */
export function runsView(parent) {
  const [list, note] = [new List("runs"), el("div")];
  const names = ["Command", "Run", "Started", "Status", "Allowed calls", "Blocked calls"];
  const headings = el("div.headings", ...names.map((name) => el("span", name)));
  parent.replaceChildren(el("div.card.table.runs", headings, list.element, note));
  /** @type {string | undefined} */
  let lastSearch;
  /** @param {Runs} answer */
  return ({ runs: all, older }) => {
    const matches = searcher() ?? (() => true);
    const runs = all.filter((summary) =>
      matches([summary.run, summary.workspace, ...summary.command].join(" ").toLowerCase()),
    );
    const at = (/** @type {number} */ index) => /** @type {Summary} */ (runs[index]);
    const none = all.length
      ? empty("No run matches", "The search looks at commands, workspaces and ids.")
      : empty(
          "No runs yet",
          "Start one, and it appears here: ",
          el("code", "sandbox run -- COMMAND"),
        );
    const rest = `Not listed: ${plural(older, "older run")}. Open one with sandbox lens RUN --web.`;
    patch(note, runs.length ? older > 0 && el("p.more.dim", rest) : none);
    list.element.hidden = !runs.length;
    /** @param {number} index */
    const cells = (index) => {
      const { run, time, command, workspace, running, exit, allowed, blocked } = at(index);
      return [
        el(
          "span.command",
          el("div.mono", shortened(shellWords(command))),
          el("div.dim", workspace),
        ),
        el("span.id.mono.dim", run),
        el("span.time.dim", dayAndClock(Date.parse(time))),
        el("span", runStatus(running, exit)),
        verdictCount("Allowed", allowed),
        verdictCount("Blocked", blocked),
      ];
    };
    const open = (/** @type {number} */ index) =>
      navigate(`#${new URLSearchParams({ run: at(index).run })}`);
    list.show({ length: runs.length, cells, open }, lastSearch !== routeValue("q"));
    lastSearch = routeValue("q");
  };
}
