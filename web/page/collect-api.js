// How the page that takes keys talks to its server, which makes every check.

/**
 * @typedef {{level: "fine" | "warning" | "danger" | "error", text: string}} Remark
 * @typedef {{name: string, provider: {title: string, link: string} | null, places: string[]}} Key
 * @typedef {{run: string, command: string, workspace: string, process: string | null, reason: string}} Asker
 * @typedef {{hosts: string[], requests: string[], projects: string, limits: string[], expires: string | null}} Scope
 *
 * @typedef {object} Draft What has been filled in.
 * @property {Record<string, string>} values
 * @property {string[]} replace
 * @property {string[]} hosts A row that is not ticked is empty.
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
 * @property {string | null} file Where the values go, if not to the store.
 * @property {string | null} policy Where the approval can be kept.
 * @property {number} left Seconds until it expires.
 * @property {Draft} [draft] From before the page was reloaded or opened again.
 *
 * @typedef {{remarks: Remark[], existing: string | null}} KeyReview
 *
 * @typedef {object} Review
 * @property {KeyReview[]} keys
 * @property {Remark[][]} hosts
 * @property {Remark[][]} requests
 * @property {Remark[]} remarks
 * @property {boolean} tracked
 * @property {string | null} missing What stands in the way of approving.
 *
 * @typedef {object} Ending
 * @property {"saved" | "declined" | "closed" | "failed" | "gone"} status
 * @property {{name: string, fingerprint: [string, string][]}[]} [keys]
 * @property {string[]} [notes]
 * @property {boolean} [for_this_run] The keys are not stored.
 */

let token = localStorage.getItem("session");
/** Another program may have the server's port by now, so nothing more is sent there. */
let isDisconnected = false;

/**
 * Goes on with this browser's session, or else trades the link's token for a new one.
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
  const response = await fetch(`/api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
    body: body instanceof Blob ? body : JSON.stringify(body),
    keepalive,
    // Under no-referrer, some browsers would give a POST the origin "null".
    referrerPolicy: "strict-origin",
  }).catch(() => {
    throw lost;
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** @param {unknown} error */
export const wordsOf = (error) => (error instanceof Error ? error.message : String(error));
