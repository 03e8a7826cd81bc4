// The page of `sandbox-door settings`, which edits the rules file. The page checks nothing itself:
// it sends its draft to the server (src/settings.rs), and shows the answer.

import { byId, el, h, patch, verdict } from "../../web/page/dom.js";

/**
 * The rules file, as the server describes it.
 *
 * @typedef {object} Rules
 * @property {string} file
 * @property {string} version A hash of the file, by which the server notices other changes to it.
 * @property {{name: string, location: string, enabled: boolean}[]} roots
 * @property {string[]} deny
 * @property {string[]} defaults The built-in deny patterns that are in force.
 * @property {string[]} hide_columns
 */

const SAVED_MESSAGE =
  "Saved. A door takes the rules when it starts; if sandbox.toml names this file, run: sandbox policy trust";

const token = new URLSearchParams(location.search).get("token");
/** @param {string} id */
const field = (id) => /** @type {HTMLInputElement} */ (byId(id));

let version = "";
/** The form's state when the file was last loaded or saved, as JSON. */
let savedDraft = "";
/** Numbers the edits, so that a late answer about an older edit is ignored. */
let latestEdit = 0;

/**
 * Calls the server: with POST if there is a body, else with GET. Throws the server's error message.
 *
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<any>}
 */
async function callApi(path, body) {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const method = body ? "POST" : "GET";
  // Under the page's no-referrer policy, some browsers would send `Origin: null` with a POST, and
  // the server would refuse it.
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

/** The form's state, which the server reads as a `Draft`. */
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

const isChanged = () => savedDraft !== "" && JSON.stringify(draft()) !== savedDraft;

/** @param {Rules} rules */
function showRules(rules) {
  const rows = rules.roots.map((root) => {
    const box = h("input", { type: "checkbox", name: root.name, checked: root.enabled && "" });
    return el("li", el("label", box, el("strong", root.name), el("bdi.mono.dim", root.location)));
  });
  byId("roots").replaceChildren(...rows);
  patch(byId("file"), rules.file);
  patch(byId("defaults"), rules.defaults.join(" "));
  field("deny").value = rules.deny.join("\n");
  field("hidden").value = rules.hide_columns.join("\n");
  field("path").placeholder = `${rules.roots[0]?.name}/people.csv`;
  field("save").disabled = true;
  version = rules.version;
  savedDraft = JSON.stringify(draft());
}

/** @param {unknown} error */
function showError(error) {
  patch(
    byId("status"),
    el("span.remark.error", error instanceof Error ? error.message : String(error)),
  );
  patch(byId("verdict"));
}

/** Has the server check the draft, and judge the path that the user is trying. */
async function checkDraft() {
  const edit = ++latestEdit;
  const path = field("path").value.trim();
  field("save").disabled = !isChanged();
  try {
    const { allowed, why } = await callApi("try", { version, draft: draft(), path });
    if (edit !== latestEdit) return;
    const mark = allowed ? verdict("Allowed") : verdict("Blocked", "Denied");
    patch(byId("verdict"), path && mark, path && el("bdi", why));
    patch(byId("status"), isChanged() && el("span.dim", "Not saved yet."));
  } catch (error) {
    if (edit === latestEdit) showError(error);
  }
}

async function save() {
  latestEdit++;
  showRules(await callApi("save", { version, draft: draft() }));
  await checkDraft();
  patch(byId("status"), el("span.remark.fine", SAVED_MESSAGE));
}

document.addEventListener("input", checkDraft);
byId("save").addEventListener("click", () => save().catch(showError));
addEventListener("beforeunload", (event) => isChanged() && event.preventDefault());
callApi("rules").then(showRules, showError);
