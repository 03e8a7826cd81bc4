// How the page that takes keys talks to its server, which makes every check.

/**
 * @typedef {{level: "fine" | "warning" | "danger" | "error", text: string}} Remark
 * @typedef {{name: string, provider: {title: string, link: string} | null, places: string[]}} Key
 * @typedef {{run: string, command: string, workspace: string, process: string | null, reason: string}} Asker
 * @typedef {{hosts: string[], requests: string[], projects: string, limits: string[]}} Scope
 *
 * @typedef {object} Form
 * @property {Key[]} keys
 * @property {Asker | null} asker
 * @property {Scope | null} store
 * @property {string | null} file Where the values go, if not to the store.
 * @property {string | null} policy Where the approval can be kept.
 * @property {number} left Seconds until it expires.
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
 * @property {"saved" | "declined" | "closed" | "failed" | "lost" | "gone"} status
 * @property {{name: string, fingerprint: [string, string][]}[]} [keys]
 * @property {string[]} [notes]
 */

let token = sessionStorage.getItem("session");

/** Trades the link's token for one that only this tab has. */
export async function openSession() {
  const inLink = location.hash.slice(1);
  history.replaceState(null, "", "/");
  if (!inLink) return;
  const held = token;
  token = inLink;
  token = await call("open", {}).catch(() => held);
  sessionStorage.setItem("session", token ?? "");
}

/** @param {string} path @param {object} [body] @returns {Promise<any>} */
export async function call(path, body) {
  const response = await fetch(`/api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
    body: body instanceof Blob ? body : JSON.stringify(body),
    // Under no-referrer, some browsers would give a POST the origin "null".
    referrerPolicy: "strict-origin",
  }).catch(() => {
    throw new Error("The command that asked has ended.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** @param {unknown} error */
export const wordsOf = (error) => (error instanceof Error ? error.message : String(error));
