// Sends a page's requests to its server.

/**
 * @typedef {object} RequestOptions
 * @property {string | null} token Proves that the request comes from the page.
 * @property {Error} lost Is thrown if the server does not answer.
 * @property {object} [body] Makes the request a POST.
 * @property {boolean} [keepalive] Lets the request outlive the page.
 */

/** Throws the server's text if it refuses. @param {string} path @param {RequestOptions} options */
export async function sendRequest(path, { token, lost, body, keepalive }) {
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
  return response;
}
