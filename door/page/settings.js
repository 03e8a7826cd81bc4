// The door's settings. The server makes every check.

import { byId, el, h, patch, verdict } from "../../web/page/dom.js";

/**
 * @typedef {object} Rules
 * @property {string} file
 * @property {string} version
 * @property {{name: string, place: string, enabled: boolean}[]} roots
 * @property {string[]} deny
 * @property {string[]} defaults
 * @property {string[]} hide_columns
 */

const SAVED =
  "Saved. A door takes the rules when it starts; if sandbox.toml names this file, run: sandbox policy trust";

const token = new URLSearchParams(location.search).get("token");
/** @param {string} id */
const field = (id) => /** @type {HTMLInputElement} */ (byId(id));

let version = "";
/** The draft that the file has, as JSON. */
let saved = "";
/** Counts edits, so that a late answer does not replace a newer one. */
let edits = 0;

/** @param {string} path @param {object} [body] @returns {Promise<any>} */
async function ask(path, body) {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const method = body ? "POST" : "GET";
  // Under no-referrer, some browsers would give a POST the origin "null".
  const sent = fetch(`/api/${path}`, {
    method,
    headers,
    body: JSON.stringify(body),
    referrerPolicy: "strict-origin",
  });
  const response = await sent.catch(
    () => new Response("sandbox-door settings has ended.", { status: 503 }),
  );
  if (response.ok) return response.json();
  throw new Error(await response.text());
}

function draft() {
  /** @param {string} id */
  const lines = (id) =>
    field(id)
      .value.split("\n")
      .map((line) => line.trim())
      .filter(Boolean);
  const boxes = [...byId("roots").querySelectorAll("input")];
  const roots = Object.fromEntries(boxes.map((box) => [box.name, box.checked]));
  return { roots, deny: lines("deny"), hide_columns: lines("hidden") };
}

const isChanged = () => saved !== "" && JSON.stringify(draft()) !== saved;

/** @param {Rules} rules */
function show(rules) {
  const rows = rules.roots.map(({ name, place, enabled }) => {
    const box = h("input", { type: "checkbox", name, checked: enabled && "" });
    return el("li", el("label", box, el("strong", name), el("bdi.mono.dim", place)));
  });
  byId("roots").replaceChildren(...rows);
  patch(byId("file"), rules.file);
  patch(byId("defaults"), rules.defaults.join(" "));
  field("deny").value = rules.deny.join("\n");
  field("hidden").value = rules.hide_columns.join("\n");
  field("path").placeholder = `${rules.roots[0]?.name}/people.csv`;
  field("save").disabled = true;
  version = rules.version;
  saved = JSON.stringify(draft());
}

/** @param {unknown} error */
function complain(error) {
  patch(
    byId("status"),
    el("span.remark.error", error instanceof Error ? error.message : String(error)),
  );
  patch(byId("verdict"));
}

async function review() {
  const [edit, path] = [++edits, field("path").value.trim()];
  field("save").disabled = !isChanged();
  try {
    const { allowed, why } = await ask("try", { version, draft: draft(), path });
    if (edit !== edits) return;
    const mark = allowed ? verdict("Allowed") : verdict("Blocked", "Denied");
    patch(byId("verdict"), path && mark, path && el("bdi", why));
    patch(byId("status"), isChanged() && el("span.dim", "Not saved yet."));
  } catch (error) {
    if (edit === edits) complain(error);
  }
}

async function save() {
  edits++;
  show(await ask("save", { version, draft: draft() }));
  await review();
  patch(byId("status"), el("span.remark.fine", SAVED));
}

document.addEventListener("input", review);
byId("save").addEventListener("click", () => save().catch(complain));
addEventListener("beforeunload", (event) => isChanged() && event.preventDefault());
ask("rules").then(show, complain);
