// A virtual list: only the visible rows are in the document, so it can have any length.

import { el, h, patch } from "./dom.js";

/** How many rows are drawn beyond each end of the visible ones. */
const SPARE_ROWS = 6;

/**
 * @typedef {object} Rows
 * @property {number} length
 * @property {(index: number) => import("./dom.js").Child[]} cells
 * @property {(index: number, byKey: boolean) => void} open
 * @property {(index: number) => void} [visit] Called when a key has moved to a row.
 * @property {number} [selected] The selected row, if the route decides that.
 * @property {boolean} [follows] Whether the list scrolls to its end as rows are added.
 */

export class List {
  #sheet = h("div.sheet", { role: "presentation" });
  /** @type {Rows} */
  #rows = { length: 0, cells: () => [], open: () => {} };
  #selected = 0;
  #idPrefix;

  /** @param {string} label */
  constructor(label) {
    this.#idPrefix = label.replaceAll(" ", "-");
    const attributes = { role: "listbox", tabindex: 0, "aria-label": label };
    this.element = h("div.list", attributes, this.#sheet);
    this.element.addEventListener("scroll", () => this.#draw());
    this.element.addEventListener("keydown", (event) => this.#press(event));
    this.element.addEventListener("click", ({ target }) => {
      const position = target instanceof Element && target.closest(".row")?.ariaPosInSet;
      if (!position) return;
      this.#select(Number(position) - 1);
      this.#rows.open(this.#selected, false);
    });
    new ResizeObserver(() => this.#draw()).observe(this.element);
  }

  /** @param {Rows} rows @param {boolean} isNew Whether the view or its filters have changed. */
  show(rows, isNew) {
    const { scrollTop, clientHeight, scrollHeight } = this.element;
    const follow = rows.follows && rows.length > this.#rows.length;
    const wasAtEnd = scrollTop + clientHeight >= scrollHeight - 2;
    this.#rows = rows;
    this.#selected = isNew ? 0 : Math.max(Math.min(this.#selected, rows.length - 1), 0);
    this.#sheet.style.setProperty("--rows", String(rows.length));
    if (isNew ? rows.follows : follow && wasAtEnd) {
      this.element.scrollTop = this.element.scrollHeight;
      if (isNew) this.#selected = Math.max(rows.length - 1, 0);
    } else if (isNew) this.element.scrollTop = 0;
    if (rows.selected !== undefined && rows.selected !== this.#selected)
      this.#select(rows.selected);
    else this.#draw();
    // The focused element was removed with the previous view, so the list takes the focus.
    if (isNew && document.activeElement === document.body)
      this.element.focus({ preventScroll: true });
  }

  get #height() {
    return Number.parseFloat(getComputedStyle(this.element).getPropertyValue("--row")) || 36;
  }

  #draw() {
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(Math.floor(scrollTop / this.#height) - SPARE_ROWS, 0);
    const end = Math.ceil((scrollTop + clientHeight) / this.#height) + SPARE_ROWS;
    const rows = [];
    for (let index = first; index < Math.min(end, this.#rows.length); index++) {
      const attributes = {
        id: `${this.#idPrefix}-${index}`,
        role: "option",
        "aria-selected": String(index === this.#selected),
        "aria-posinset": index + 1,
        "aria-setsize": this.#rows.length,
        "--index": index,
      };
      rows.push(
        h("div.row", attributes, ...this.#rows.cells(index).map((cell) => cell || el("span"))),
      );
    }
    patch(this.#sheet, ...rows);
    this.element.setAttribute("aria-activedescendant", `${this.#idPrefix}-${this.#selected}`);
  }

  /** @param {number} index */
  #select(index) {
    this.#selected = Math.max(Math.min(index, this.#rows.length - 1), 0);
    const top = this.#selected * this.#height;
    const { scrollTop, clientHeight } = this.element;
    this.element.scrollTop = Math.min(Math.max(scrollTop, top + this.#height - clientHeight), top);
    this.#draw();
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || !this.#rows.length) return;
    const page = Math.floor(this.element.clientHeight / this.#height);
    /** @type {Record<string, number>} */
    const moves = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: page, PageUp: -page };
    const move = { ...moves, Home: -Infinity, End: Infinity }[event.key];
    if (move) {
      this.#select(this.#selected + move);
      this.#rows.visit?.(this.#selected);
    } else if (event.key === "Enter") this.#rows.open(this.#selected, true);
    else return;
    event.preventDefault();
  }
}
