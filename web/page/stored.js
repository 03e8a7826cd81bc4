// Lists the stored keys, logins and issued tokens, and revokes one after a confirmation.

import { button, byId, dismiss, el, empty, h, showDialog, verdict } from "./dom.js";
import { sendRequest } from "./request.js";
import { messageOf } from "./text.js";

/**
 * @typedef {{time: string, run: string, request: string, reason: string | null}} Attempt
 *
 * @typedef {object} Stored
 * @property {string} name
 * @property {"key" | "login" | "token"} kind
 * @property {string | null} account
 * @property {string} state
 * @property {string} projects
 * @property {string} hosts
 * @property {string[]} requests
 * @property {string[]} limits
 * @property {string} set
 * @property {string | null} last_used
 * @property {Attempt[]} attempts The latest first.
 */

const SECTIONS = [
  { kind: "login", title: "Logins", afterwards: "To use the account again, log in again." },
  {
    kind: "key",
    title: "Keys",
    afterwards: "To use it again, store it again with sandbox secret set.",
  },
  {
    kind: "token",
    title: "Issued tokens",
    afterwards: "A command can get new tokens with the key that got these.",
  },
];
const POLL_MS = 2000;

const token = new URLSearchParams(location.search).get("token");
let shown = "";

/** Sends a request, and shows the list that comes back. @param {string} path @param {object} [body] */
async function update(path, body) {
  const lost = new Error("The page is disconnected. To open it again: sandbox secret list --web");
  const text = await (await sendRequest(path, { token, lost, body })).text();
  if (text !== shown) render(JSON.parse(text));
  shown = text;
}

/** @param {{secrets: Stored[], warnings: string[]}} list */
function render({ secrets, warnings }) {
  const opened = [...document.querySelectorAll("details[open]")].map((list) => list.id);
  const sections = SECTIONS.flatMap(({ kind, title, afterwards }) => {
    const cards = secrets
      .filter((secret) => secret.kind === kind)
      .map((secret) => card(secret, afterwards));
    return cards.length ? [el("section", el("h2", title), ...cards)] : [];
  });
  const nothing = empty(
    "Nothing is stored",
    "Log in inside an agent, or store a key: ",
    el("code", "sandbox secret set NAME"),
  );
  byId("main").replaceChildren(
    ...warnings.map((text) => el("section", el("p.notice", text))),
    ...(sections.length ? sections : [nothing]),
  );
  for (const id of opened) byId(id)?.setAttribute("open", "");
}

/** @param {Stored} secret @param {string} afterwards */
function card(secret, afterwards) {
  const { name, account, state, projects, attempts } = secret;
  const key = encodeURIComponent(`${name} ${projects}`);
  const facts = {
    Hosts: secret.hosts,
    Requests: secret.requests.join(", "),
    Projects: projects,
    Limits: secret.limits.join(", "),
    Stored: secret.set,
    "Last used": secret.last_used ?? "never",
  };
  const rows = Object.entries(facts).flatMap(([label, text]) =>
    text ? [el("dt", label), el("dd", text)] : [],
  );
  const revoke = button(
    "plain",
    { "data-key": key, "aria-label": `Revoke ${name} for ${projects}` },
    () => confirmRevoke(secret, afterwards),
    "Revoke",
  );
  return el(
    "article.card.secret",
    el(
      "header",
      el("strong.mono", name),
      el(`span.pill.${state === "active" ? "good" : "bad"}`, state),
      el("span.dim", account),
      state !== "revoked" && revoke,
    ),
    el("dl", ...rows),
    attempts.length > 0 &&
      h("details", { id: key }, el("summary", "Last uses"), el("ul", ...attempts.map(attemptRow))),
  );
}

/** @param {Attempt} attempt */
const attemptRow = ({ time, run, request, reason }) =>
  el(
    "li",
    el("span.times", time),
    verdict(reason ? "Blocked" : "Allowed"),
    el("code", request),
    el("span.dim", reason ? `${reason}, in run ${run}` : `in run ${run}`),
  );

/** @param {Stored} secret @param {string} afterwards */
function confirmRevoke({ name, projects }, afterwards) {
  /** @param {HTMLElement} self */
  const revoke = (self) =>
    update("revoke", { name, projects }).then(
      () => self.closest("dialog")?.close(),
      (error) =>
        showDialog(
          `${name} was not revoked`,
          el("p", messageOf(error)),
          el("div.choices", dismiss("Close")),
        ),
    );
  showDialog(
    `Revoke ${name}?`,
    el(
      "p",
      `Sandboxes of ${projects} can no longer use it, those that are running included. ${afterwards} Its issuer is not told.`,
    ),
    el(
      "div.choices",
      dismiss("Cancel"),
      button("primary", { "data-key": "revoke" }, revoke, "Revoke"),
    ),
  );
}

/** Stops at the first failure, because another program may take the port of a server that has gone. */
function poll() {
  update("secrets").then(
    () => setTimeout(poll, POLL_MS),
    (error) => byId("main").replaceChildren(empty("The list cannot be shown", messageOf(error))),
  );
}

poll();
