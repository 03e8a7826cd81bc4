// The route: the run, the view and the filters. It is kept in the URL's fragment, so that Back,
// reloading and links work.

import { REPORT } from "./source.js";

/** @typedef {Record<string, string | number | undefined>} Changes */

const LOG_VIEWS = ["overview", "timeline", "hosts", "processes", "files", "secrets", "tools"];
/** A report is for sharing, so it holds nothing from the checkpoints. */
export const VIEWS = REPORT ? LOG_VIEWS : [...LOG_VIEWS, "changes"];

/** @param {string} key */
export const routeValue = (key) => new URLSearchParams(location.hash.slice(1)).get(key) ?? "";

export const currentView = () => VIEWS.find((view) => view === routeValue("view")) ?? "overview";

/** A link to the current route with these changes. An empty value removes its key. @param {Changes} changes */
export function routeWith(changes) {
  const route = new URLSearchParams(location.hash.slice(1));
  for (const [key, value] of Object.entries(changes)) {
    if (value === undefined || value === "") route.delete(key);
    else route.set(key, String(value));
  }
  return `#${route}`;
}

/** A link to a view of the current run, with only these filters. @param {string} view @param {Changes} filters */
export function linkTo(view, filters = {}) {
  const keys = [...new URLSearchParams(location.hash.slice(1)).keys()];
  const cleared = Object.fromEntries(keys.map((key) => [key, undefined]));
  return routeWith({ ...cleared, run: routeValue("run"), view, ...filters });
}

/** Follows a link and redraws at once. `replace` adds no entry to the history. @param {string} link */
export function navigate(link, replace = false) {
  history[replace ? "replaceState" : "pushState"](null, "", link);
  redraw();
}

export const redraw = () => dispatchEvent(new Event("hashchange"));
