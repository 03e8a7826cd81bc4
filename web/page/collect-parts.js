// The fields of the key form. Each field updates its elements in place, so that typing is never disturbed.

import { call } from "./collect-api.js";
import { button, el, h, icon, patch } from "./dom.js";
import { messageOf } from "./text.js";

/** @typedef {import("./collect-api.js").Remark} Remark */

const MAX_IMPORT_BYTES = 1 << 20;
const ICON_OF = { fine: "allowed", warning: "warning", danger: "warning", error: "blocked" };

/** @param {import("./dom.js").Attributes} attributes */
export const input = (attributes) =>
  /** @type {HTMLInputElement} */ (
    h("input", { autocomplete: "off", spellcheck: "false", autocapitalize: "off", ...attributes })
  );

/** @param {Remark} remark */
export const remark = ({ level, text }) => el(`p.remark.${level}`, icon(ICON_OF[level]), text);

/** @param {string} id @param {import("./dom.js").Child[]} label */
export function checkbox(id, ...label) {
  const box = input({ type: "checkbox", id });
  return { box, element: el("label.tick", box, el("span", ...label)) };
}

/**
 * A password field with a Show button. It can also hold an imported value of several lines.
 * @param {string} id @param {string} name @param {() => void} onSet Called whenever the value is set.
 */
function secretInput(id, name, onSet) {
  const field = input({
    type: "password",
    id,
    // No password manager fills such a field, or offers to keep it.
    autocomplete: "one-time-code",
    "aria-describedby": `${id}-remarks`,
    "data-1p-ignore": "",
    "data-lpignore": "true",
  });
  /** A value of several lines is kept here, as the field would join them into one. */
  let lines = "";
  const preview = el("pre.preview.absent");

  function showLines() {
    const shown = field.type === "text" ? lines : "";
    patch(preview, ...shown.split("\n").map((line) => el("div", line)));
    preview.classList.toggle("absent", !shown);
  }

  /** @param {string} value */
  function set(value) {
    lines = value.includes("\n") ? value : "";
    field.value = lines ? "" : value;
    field.placeholder = lines ? `${lines.split("\n").length} lines` : "Type or paste the value";
    onSet();
    showLines();
  }

  set("");
  field.addEventListener("input", () => set(field.value));
  const reveal = button(
    "plain",
    { "data-key": `${id}-show`, "aria-label": `Show ${name}`, "aria-pressed": "false" },
    (self) => {
      field.type = field.type === "password" ? "text" : "password";
      self.setAttribute("aria-pressed", String(field.type === "text"));
      showLines();
    },
    "Show",
  );
  return { field, reveal, preview, set, value: () => lines || field.value };
}

/**
 * Lets the user import values from a file, or by pasting a file's text into `field`. The server
 * parses the text.
 * @param {HTMLInputElement} field @param {string} name @param {HTMLElement} failure Shows an error.
 * @param {(values: Record<string, string>) => void} onImport
 */
function importControls(field, name, failure, onImport) {
  const picker = input({ type: "file", id: `${field.id}-file`, hidden: "" });

  /** @param {Blob | undefined} file */
  async function importFile(file) {
    if (!file) return;
    try {
      if (file.size > MAX_IMPORT_BYTES) throw new Error("Nothing was imported: it has over 1 MB");
      onImport(await call(`import/${name}`, file));
    } catch (error) {
      patch(failure, remark({ level: "error", text: messageOf(error) }));
    }
    picker.value = "";
  }

  picker.addEventListener("change", () => importFile(picker.files?.[0]));
  field.addEventListener("paste", (paste) => {
    const text = paste.clipboardData?.getData("text").trim() ?? "";
    if (!/[\r\n]|^\{/.test(text) && !new RegExp(`^(export )?${name} ?[=:]`).test(text)) return;
    paste.preventDefault();
    importFile(new Blob([text]));
  });
  const pick = { "data-key": `${field.id}-pick`, "aria-label": `Import ${name} from a file` };
  return [button("plain", pick, () => picker.click(), "Import…"), picker];
}

/**
 * Everything for one key: its label, its value, and the server's remarks on that value.
 * @param {import("./collect-api.js").Key} key
 * @param {(values: Record<string, string>) => void} onImport
 */
export function keyField({ name, provider }, onImport) {
  const id = `key-${name}`;
  const remarks = h("div.remarks", { id: `${id}-remarks`, "aria-live": "polite" });
  const [failure, existing] = [h("div.remarks", { role: "alert" }), el("span")];
  const { field, reveal, preview, set, value } = secretInput(id, name, () => patch(failure));
  const replace = checkbox(`${id}-replace`, el("strong", "Replace it. "), existing);
  replace.element.classList.add("override", "absent");
  const providerLink = { href: provider?.link, target: "_blank", rel: "noreferrer" };
  const element = el(
    "div.key",
    el(
      "div.spread",
      h("label.mono", { for: id }, name),
      provider && h("a", providerLink, `Make one at ${provider.title} ↗`),
    ),
    el("div.entry", field, reveal, ...importControls(field, name, failure, onImport)),
    preview,
    failure,
    remarks,
    replace.element,
  );
  return {
    name,
    element,
    set,
    value,
    replace: replace.box,
    /** @param {import("./collect-api.js").KeyReview | undefined} review */
    show(review) {
      const all = review?.remarks ?? [];
      patch(remarks, ...all.map(remark));
      field.setAttribute("aria-invalid", String(all.some(({ level }) => level === "error")));
      patch(existing, review?.existing);
      replace.element.classList.toggle("absent", !review?.existing);
    },
  };
}

/**
 * An editable list of hosts or requests, with a checkbox for each row.
 * @param {string} noun @param {string[]} proposed @param {string[]} chosen An empty string is a row that is not ticked.
 * @param {string} example @param {string} ifNone
 */
export function rowList(noun, proposed, chosen, example, ifNone) {
  const list = h("ul.rows", { id: `${noun}s` });
  const none = el("p.none.dim", ifNone);

  /** @param {string} text */
  function makeRow(text) {
    const label = `${noun} ${list.children.length + 1}`;
    const box = input({ type: "checkbox", checked: "", "aria-label": `Allow ${label}` });
    const field = input({ type: "text", value: text, placeholder: example, "aria-label": label });
    const [tags, problem] = [el("span.tags"), h("div.remarks", { "aria-live": "polite" })];
    list.append(el("li", box, field, tags, problem));
    return { box, field, tags, problem };
  }

  const rows = chosen.map((text, index) => {
    const row = makeRow(text || (proposed[index] ?? ""));
    row.box.checked = Boolean(text) || index >= proposed.length;
    return row;
  });
  const values = () => rows.map(({ box, field }) => (box.checked ? field.value : ""));
  const add = button(
    "link",
    { "data-key": `add-${noun}`, "aria-label": `Add a ${noun}` },
    () => {
      rows.push(makeRow(""));
      rows.at(-1)?.field.focus();
    },
    "Add",
  );
  return {
    /** @param {string} title */
    section: (title) => el("div", el("div.spread", el("h3", title), add), list, none),
    values,
    /** @param {Remark[][]} review */
    show(review) {
      none.hidden = values().some(Boolean);
      rows.forEach(({ field, tags, problem }, index) => {
        const all = review[index] ?? [];
        const errors = all.filter(({ level }) => level === "error");
        const pills = errors.length ? [] : all;
        patch(tags, ...pills.map(({ level, text }) => el(`span.pill.${level}`, text)));
        // The end of a host name says who owns it, so show a value in full if its field cuts it off.
        const isCut = field.scrollWidth > field.clientWidth;
        patch(problem, isCut && el("code", field.value), ...errors.map(remark));
        field.setAttribute("aria-invalid", String(errors.length > 0));
      });
    },
  };
}
