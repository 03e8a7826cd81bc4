// Where events come from: the server, or the report's own text.

import { byId } from "./dom.js";

/**
 * @typedef {object} Batch
 * @property {import("./log.js").LogEvent[]} events
 * @property {number} offset Where the next batch starts.
 * @property {boolean} more Whether it may be there already.
 * @property {boolean} live
 * @property {number} omitted How many events so far were past the page's limit.
 * @property {boolean} editable Whether the server would change this run's policy.
 */

/** @type {Batch | null} */
export const REPORT = JSON.parse(byId("report").textContent || "null");

/** @param {string} path @param {object} [body] @returns {Promise<any>} */
export async function ask(path, body) {
  const token = new URLSearchParams(location.search).get("token");
  const response = await fetch(`/api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
    body: JSON.stringify(body),
    // Under no-referrer, some browsers would give a POST the origin "null".
    referrerPolicy: "strict-origin",
  }).catch(() => {
    throw new Error("The server does not answer. For a new link, run: sandbox lens --web");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
