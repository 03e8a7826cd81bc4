// What the page shows is in the URL's fragment, so that Back, reloading and links work.

/** @typedef {Record<string, string | number | undefined>} Changes */

export const VIEWS = ["overview", "timeline", "hosts", "processes", "files", "secrets", "tools"];

/** @param {string} key */
export const routed = (key) => new URLSearchParams(location.hash.slice(1)).get(key) ?? "";

export const currentView = () => VIEWS.find((view) => view === routed("view")) ?? "overview";

/** The present place with these changes. @param {Changes} changes */
export function changed(changes) {
  const route = new URLSearchParams(location.hash.slice(1));
  for (const [key, value] of Object.entries(changes)) {
    if (value === undefined || value === "") route.delete(key);
    else route.set(key, String(value));
  }
  return `#${route}`;
}

/** A view of the present run, with no filters but these. @param {string} view @param {Changes} filters */
export function linkTo(view, filters = {}) {
  const keys = [...new URLSearchParams(location.hash.slice(1)).keys()];
  const cleared = Object.fromEntries(keys.map((key) => [key, undefined]));
  return changed({ ...cleared, run: routed("run"), view, ...filters });
}

/** Goes there and draws it at once. @param {string} link */
export function go(link, replace = false) {
  history[replace ? "replaceState" : "pushState"](null, "", link);
  redraw();
}

export const redraw = () => dispatchEvent(new Event("hashchange"));
