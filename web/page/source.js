// Where events come from: the server's API, or the JSON that is embedded in a report.

import { byId } from "./dom.js";
import { sendRequest } from "./request.js";

/**
 * @typedef {object} Batch A part of a run's log.
 * @property {import("./log.js").LogEvent[]} events
 * @property {number} offset Where the next batch starts.
 * @property {boolean} more Whether the next batch may be ready already.
 * @property {boolean} live Whether the run is still going.
 * @property {number} omitted How many events so far were past the page's limit.
 * @property {boolean} editable Whether the server would change this run's policy.
 */

/** All the events, if this page is a report file and has no server. @type {Batch | null} */
export const REPORT = JSON.parse(byId("report").textContent || "null");

/** An API path with those of the values that are set. @param {string} path @param {Record<string, string | number | undefined>} values */
export function query(path, values) {
  const pairs = Object.entries(values).flatMap(([key, value]) =>
    value ? [[key, `${value}`]] : [],
  );
  return `${path}?${new URLSearchParams(pairs)}`;
}

/** Sends a GET, or a POST if there is a body. @param {string} path @param {object} [body] @returns {Promise<any>} */
export async function callApi(path, body) {
  const token = new URLSearchParams(location.search).get("token");
  const lost = new Error("The server does not answer. For a new link, run: sandbox lens --web");
  return (await sendRequest(path, { token, lost, body })).json();
}
