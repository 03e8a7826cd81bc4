// The key form's client for its server. The server does all the validation.

import { sendRequest } from "./request.js";

/**
 * @typedef {{level: "fine" | "warning" | "danger" | "error", text: string}} Remark
 * @typedef {{name: string, provider: {title: string, link: string} | null, places: string[]}} Key
 * @typedef {{run: string, command: string, workspace: string, process: string | null, reason: string}} Asker
 * @typedef {{hosts: string[], requests: string[], projects: string, limits: string[], expires: string | null}} Scope
 *
 * @typedef {object} Draft What the user has filled in.
 * @property {Record<string, string>} values
 * @property {string[]} replace The names whose existing value may be replaced.
 * @property {string[]} hosts A row that is not ticked is an empty string.
 * @property {string[]} requests
 * @property {string} expires
 * @property {boolean} once
 * @property {boolean} keep
 * @property {boolean} tracked
 *
 * @typedef {object} Form
 * @property {Key[]} keys
 * @property {Asker | null} asker
 * @property {Scope | null} store
 * @property {string | null} file The file that gets the values, if they do not go to the store.
 * @property {string | null} policy The policy file to which the approval can be added.
 * @property {number} left Seconds until the form expires.
 * @property {Draft} [draft] What was filled in before the page was reloaded or opened again.
 *
 * @typedef {{remarks: Remark[], existing: string | null}} KeyReview
 *
 * @typedef {object} Review The server's check of a draft.
 * @property {KeyReview[]} keys
 * @property {Remark[][]} hosts
 * @property {Remark[][]} requests
 * @property {Remark[]} remarks
 * @property {boolean} tracked
 * @property {string | null} missing Why the draft cannot be approved yet.
 *
 * @typedef {object} Ending
 * @property {"saved" | "declined" | "closed" | "failed" | "gone"} status
 * @property {{name: string, fingerprint: [string, string][]}[]} [keys]
 * @property {string[]} [notes]
 * @property {boolean} [for_this_run] The keys are not stored.
 */

let token = localStorage.getItem("session");
/** Once the server has gone, another program may take its port. So nothing more may be sent. */
let isDisconnected = false;

/**
 * Resumes this browser's session. If there is none, exchanges the link's token for a new session.
 * @returns {Promise<Form>}
 */
export async function openSession() {
  const inLink = location.hash.slice(1);
  history.replaceState(null, "", "/");
  const resumed = token && (await call("form").catch(() => null));
  if (resumed) return resumed;
  token = inLink;
  token = await call("open", {});
  localStorage.setItem("session", token ?? "");
  return call("form");
}

export function disconnect() {
  isDisconnected = true;
}

/** @param {string} path @param {object} [body] @returns {Promise<any>} */
export async function call(path, body, keepalive = false) {
  const lost = new Error("The page is disconnected.");
  if (isDisconnected) throw lost;
  return (await sendRequest(path, { token, lost, body, keepalive })).json();
}
