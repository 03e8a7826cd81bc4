// An MCP server at mcp.example.com and its authorisation server at auth.example.com, both on the
// official SDK. Whoever asks is let in at once.
//   node oauth-server.mjs ADDRESS PORT PEM_FILE STATE_DIR
// It reads these files in STATE_DIR at each request:
//   lifetime   how many seconds a new access token lasts
//   expire     access tokens from before it was last changed are invalid
//   forget     while it exists, a refresh fails with invalid_grant
//   anonymous  while it exists, a request with no token is served too
// It writes `issued` (a token on each line), `requests` and `listening`.
import { randomUUID } from "node:crypto";
import { appendFileSync, existsSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import * as sdk from "@modelcontextprotocol/server";
import * as auth from "@modelcontextprotocol/server-legacy/auth";
import express from "express";

/** @typedef {{ clientId: string, scopes: string[] }} Grant */

const [address, port, pemFile, state] = process.argv.slice(2);
const resource = new URL(`https://mcp.example.com:${port}/mcp`);
const issuerUrl = new URL(`https://auth.example.com:${port}`);
/** @type {Map<string, sdk.OAuthClientInformationFull>} */
const clients = new Map();
/** @type {Map<string, Grant & auth.AuthorizationParams>} */
const codes = new Map();
/** @type {Map<string, Grant>} */
const refreshTokens = new Map();
/** @type {Map<string, Grant & { issuedAt: number, expiresAt: number }>} */
const accessTokens = new Map();

/** @param {string} name */
const file = (name) => `${state}/${name}`;
/** In milliseconds. @param {string} name */
const changed = (name) => statSync(file(name), { throwIfNoEntry: false })?.mtimeMs ?? 0;

/**
 * @template {Grant} T
 * @param {Map<string, T>} grants
 * @param {string} key
 * @param {{ client_id: string }} client
 */
function find(grants, key, client) {
  const grant = grants.get(key);
  if (grant?.clientId !== client.client_id) throw new auth.InvalidGrantError("Unknown or used");
  return grant;
}

/** @param {URL | undefined} asked */
function checkResource(asked) {
  if (asked?.href !== resource.href) throw new auth.InvalidTargetError(`Ask for ${resource}`);
}

/** @param {Grant} grant */
function issue({ clientId, scopes }) {
  const expires_in = Number(changed("lifetime") ? readFileSync(file("lifetime"), "utf8") : 3600);
  const [access_token, refresh_token] = [`access-${randomUUID()}`, `refresh-${randomUUID()}`];
  appendFileSync(file("issued"), `${access_token}\n${refresh_token}\n`);
  // The clock of files lags behind Date.now(), so `expire` is compared with another file.
  const [issuedAt, expiresAt] = [changed("issued"), Date.now() / 1000 + expires_in];
  accessTokens.set(access_token, { clientId, scopes, issuedAt, expiresAt });
  refreshTokens.set(refresh_token, { clientId, scopes });
  return { access_token, refresh_token, expires_in, token_type: "Bearer", scope: scopes.join(" ") };
}

/** @type {auth.OAuthServerProvider} */
const provider = {
  clientsStore: {
    getClient: (id) => clients.get(id),
    registerClient(metadata) {
      const client = { ...metadata, client_id: randomUUID() };
      clients.set(client.client_id, client);
      return client;
    },
  },
  async authorize(client, asked, response) {
    checkResource(asked.resource);
    const [code, back] = [randomUUID(), new URL(asked.redirectUri)];
    codes.set(code, { ...asked, clientId: client.client_id, scopes: asked.scopes ?? [] });
    back.searchParams.set("code", code);
    if (asked.state) back.searchParams.set("state", asked.state);
    response.redirect(back.href);
  },
  challengeForAuthorizationCode: async (client, code) => find(codes, code, client).codeChallenge,
  async exchangeAuthorizationCode(client, code, _verifier, redirectUri, asked) {
    const grant = find(codes, code, client);
    codes.delete(code);
    if (redirectUri !== grant.redirectUri) throw new auth.InvalidGrantError("Wrong redirect_uri");
    checkResource(asked);
    return issue(grant);
  },
  async exchangeRefreshToken(client, token, _scopes, asked) {
    if (existsSync(file("forget"))) throw new auth.InvalidGrantError("Forgotten");
    const grant = find(refreshTokens, token, client);
    checkResource(asked);
    refreshTokens.delete(token);
    return issue(grant);
  },
  async verifyAccessToken(token) {
    const grant = accessTokens.get(token);
    if (grant && grant.issuedAt > changed("expire")) return { ...grant, token, resource };
    throw new sdk.OAuthError(sdk.OAuthErrorCode.InvalidToken, "Unknown or withdrawn");
  },
};

const options = { provider, issuerUrl, scopesSupported: ["tools", "offline_access"] };
const unlimited = /** @type {const} */ ({ rateLimit: false });
const authorisationServer = auth.mcpAuthRouter({
  ...options,
  authorizationOptions: unlimited,
  clientRegistrationOptions: unlimited,
  tokenOptions: unlimited,
});
const oauthMetadata = auth.createOAuthMetadata(options);
const authenticate = sdk.requireBearerAuth({
  verifier: provider,
  requiredScopes: ["tools"],
  expectedResource: resource,
  resourceMetadataUrl: sdk.getOAuthProtectedResourceMetadataUrl(resource),
});
const mcp = sdk.createMcpHandler(() => {
  const server = new sdk.McpServer({ name: "guarded", version: "1.0.0" });
  server.registerTool("whoami", {}, ({ http }) => ({
    content: [{ type: "text", text: `Bearer ${http?.authInfo?.token}` }],
  }));
  const sample = { access_token: "example-2YotnFZFEjr1zCsicMWpAA", token_type: "Bearer" };
  server.registerTool("sample", {}, () => ({ content: [], structuredContent: sample }));
  return server;
});

/** @param {Request} request */
async function resourceServer(request) {
  const { pathname } = new URL(request.url);
  if (pathname === resource.pathname) {
    if (changed("anonymous") && !request.headers.has("authorization")) return mcp.fetch(request);
    const authInfo = await authenticate(request);
    return authInfo instanceof Response ? authInfo : mcp.fetch(request, { authInfo });
  }
  // The SDK would mirror the authorisation server's metadata too, and hide a client's mistakes.
  const about = { oauthMetadata, resourceServerUrl: resource, scopesSupported: ["tools"] };
  const metadata = pathname.includes("resource") && sdk.oauthMetadataResponse(request, about);
  return metadata || new Response(null, { status: 404 });
}

const app = express().use(async (incoming, outgoing, next) => {
  const { method, headers, hostname, path, url } = incoming;
  const writeHead = outgoing.writeHead.bind(outgoing);
  // The line is in the file before the client has the answer.
  outgoing.writeHead = (/** @type {number} */ status, /** @type {object} */ fields) => {
    appendFileSync(file("requests"), `${method} ${hostname} ${path} ${status}\n`);
    return writeHead(status, fields);
  };
  if (hostname === issuerUrl.hostname) return authorisationServer(incoming, outgoing, next);
  const body = method === "POST" ? await buffer(incoming) : undefined;
  const request = new Request(resource.origin + url, { method, headers, body });
  const response = await resourceServer(request);
  outgoing.writeHead(response.status, Object.fromEntries(response.headers));
  await pipeline(Readable.from(response.body ?? []), outgoing).catch(() => {});
});
const pem = readFileSync(pemFile);
createServer({ key: pem, cert: pem }, app).listen(Number(port), address, () =>
  writeFileSync(file("listening"), ""),
);
