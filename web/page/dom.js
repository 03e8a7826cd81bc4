// Makes and updates elements. Every string that is shown passes through here. It becomes a text node,
// never markup, and its unsafe characters are escaped.

import { escapeUnsafe, number } from "./text.js";

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | false | undefined>} Attributes */

const ICONS = {
  allowed: "M3 8.5l3.2 3.2L13 4.8",
  blocked: "M8 2a6 6 0 100 12A6 6 0 008 2zM3.8 3.8l8.4 8.4",
  warning: "M8 2L1.5 13.5h13zM8 6.5v3M8 11.5v.1",
  network: "M8 2a6 6 0 100 12A6 6 0 008 2zM2 8h12M8 2c-3 3-3 9 0 12M8 2c3 3 3 9 0 12",
  process: "M2 3h12v10H2zM4.8 6.2L7 8l-2.2 1.8M8.6 10.2h2.6",
  file: "M3.5 2H9l3.5 3.5V14h-9zM9 2v3.5h3.5",
  secret: "M5 8a3 3 0 100 6 3 3 0 000-6zM7.2 8.8L13.5 2.5M11.3 4.7l2 2",
  tool: "M6 1.8V5M10 1.8V5M3.8 5h8.4v2.5a4.2 4.2 0 01-8.4 0zM8 11.7v2.6",
  other: "M8 5.5a2.5 2.5 0 100 5 2.5 2.5 0 000-5z",
  theme: "M8 2a6 6 0 100 12A6 6 0 008 2zM8 2v12M8 5l3.5-1.5M8 8l5.3-2.5M8 11l6-2.8",
  keys: "M5.5 5.8a2.5 2.5 0 113.7 2.2C8.4 8.5 8 9 8 10M8 12.8v.1",
  undo: "M5.5 2.5l-3 3 3 3M2.5 5.5h7a4 4 0 010 8H6",
  close: "M4 4l8 8M12 4l-8 8",
};

/**
 * Makes an element. An attribute that starts with `--` sets a CSS variable.
 * @param {string} name A tag and its classes, as in `span.dim.mono`.
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function h(name, attributes = {}, ...children) {
  const [tag = "", ...classes] = name.split(".").filter(Boolean);
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [key, value] of Object.entries(attributes)) {
    if (value === undefined || value === false) continue;
    if (key.startsWith("--")) element.style.setProperty(key, String(value));
    else element.setAttribute(key, escapeUnsafe(String(value)));
  }
  element.append(...nodes(children));
  return element;
}

/** An element with no attributes. @param {string} name @param {Child[]} children */
export const el = (name, ...children) => h(name, {}, ...children);

/** @param {Child[]} children */
const nodes = (children) =>
  children.flatMap((child) =>
    !child ? [] : typeof child === "string" ? new Text(escapeUnsafe(child)) : child,
  );

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @param {string} classes
 * @param {Attributes & {"data-key": string}} attributes Two buttons with the same `data-key` must
 *   do the same thing, because `patch` keeps the old button and its handler.
 * @param {(self: HTMLElement, click: MouseEvent) => void} onClick
 * @param {Child[]} children
 */
export function button(classes, attributes, onClick, ...children) {
  const element = h(`button.${classes}`, { type: "button", ...attributes }, ...children);
  element.addEventListener("click", (click) => onClick(element, click));
  return element;
}

/** @param {string} name */
export function icon(name) {
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  const path = document.createElementNS(svg.namespaceURI, "path");
  const known = /** @type {keyof typeof ICONS} */ (Object.hasOwn(ICONS, name) ? name : "other");
  path.setAttribute("d", ICONS[known]);
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("aria-hidden", "true");
  svg.append(path);
  return svg;
}

/** @param {"Allowed" | "Blocked"} action @param {string} label */
export const verdict = (action, label = action) =>
  el(`span.verdict.${action.toLowerCase()}`, icon(action.toLowerCase()), label);

/** A count with the verdict's icon, or nothing for 0. @param {"Allowed" | "Blocked"} action @param {number} count */
export function verdictCount(action, count) {
  if (!count) return el("span");
  const element = verdict(action, number(count));
  element.append(el("span.unseen", ` ${action}`));
  return element;
}

/** What a view shows when it has no content. @param {string} title @param {Child[]} advice */
export const empty = (title, ...advice) => el("div.empty", el("strong", title), el("p", ...advice));

/**
 * Updates `parent` to have these children. Nodes that have not changed are kept, so that a live
 * update does not disturb the focus, a selection or a click in progress.
 * @param {Element} parent @param {Child[]} children
 */
export function patch(parent, ...children) {
  const focused = document.activeElement;
  merge(parent, nodes(children));
  if (focused && !focused.isConnected) refocus(focused);
}

/** Focuses an element, or its replacement with the same `data-key`. @param {Element} element */
export function refocus(element) {
  const key = element.getAttribute("data-key");
  const replacement = key && document.querySelector(`[data-key="${CSS.escape(key)}"]`);
  const target = element.isConnected ? element : replacement;
  if (target instanceof HTMLElement) target.focus({ preventScroll: true });
}

/** @param {Node} parent @param {Node[]} wanted */
function merge(parent, wanted) {
  const present = [...parent.childNodes];
  for (const extra of present.slice(wanted.length)) extra.remove();
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) parent.appendChild(node);
    else if (!old.cloneNode().isEqualNode(node.cloneNode())) old.replaceWith(node);
    else if (old !== node) merge(old, [...node.childNodes]);
  });
}

/** Shows the modal dialog, or changes it. @param {string} title @param {Child[]} children */
export function showDialog(title, ...children) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));
  dialog.replaceChildren(h("h2", { id: "dialog-title" }, title), ...nodes(children));
  if (!dialog.open) {
    // A live update may replace the focused element while the dialog is open. The browser could
    // then not restore the focus, so do it here.
    const before = document.activeElement;
    dialog.addEventListener("close", () => !dialog.open && before && refocus(before), {
      once: true,
    });
    dialog.showModal();
  }
  /** @type {HTMLElement | null} */ (dialog.querySelector("[data-key=dismiss]"))?.focus();
}

/** The button that closes the dialog, and has the focus at first. @param {string} label */
export const dismiss = (label) =>
  button("plain", { "data-key": "dismiss" }, (self) => self.closest("dialog")?.close(), label);
