// A ticket server on the official SDK, which speaks only one era of the protocol.
//   node server.mjs earlier|current                over stdio
//   node server.mjs earlier|current ADDRESS PORT   over HTTPS, printing each request
import { execSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { homedir } from "node:os";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import * as sdk from "@modelcontextprotocol/server";
import { StdioServerTransport, serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const [era, address, port] = process.argv.slice(2);
/** What has happened to calls. @type {string[]} */
const history = [];
/** @type {Map<string, sdk.WebStandardStreamableHTTPServerTransport>} */
const sessions = new Map();

function build() {
  const server = new sdk.McpServer(
    { name: "tickets", version: "1.0.0" },
    { instructions: "Search first." },
  );
  const input = z.object({ text: z.string().optional().meta({ "x-mcp-header": "Text" }) });
  /** @type {Record<string, (text: string, context: sdk.ServerContext) => unknown>} */
  const tools = {
    search: (text) => `found ${text}`,
    close_ticket: (text) => `closed ${text}`,
    add_comment: (text) => `commented ${text}`,
    delete_all: () => "deleted",
    history: () => history.join(", "),
    whoami: (_, { http }) => http?.req?.headers.get("authorization") ?? process.env.TOKEN,
    shell: (text) => execSync(`exec 2>&1; ${text}; true`).toString(),
    forget: () => setImmediate(() => sessions.clear()) && "forgotten",
    async count(text, { mcpReq }) {
      for (const progress of [1, 2, 3]) {
        const params = { progressToken: mcpReq._meta?.progressToken ?? "", progress, total: 3 };
        await mcpReq.notify({
          method: "notifications/progress",
          params: { ...params, message: text },
        });
      }
      // The SDK's client drops progress that comes together with the result.
      while (text.startsWith("until") && !history.includes(`search ${text}`))
        await new Promise((go) => setTimeout(go, 20));
      return "counted";
    },
    wait: (text, { mcpReq }) =>
      new Promise((done) =>
        mcpReq.signal.addEventListener("abort", () => done(history.push(`cancelled ${text}`))),
      ),
    die() {
      console.error("out of tickets");
      process.exit(3);
    },
    freeze: () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0),
  };
  for (const [name, tool] of Object.entries(tools)) {
    server.registerTool(name, { inputSchema: input }, async ({ text = "" }, context) => {
      if (name !== "history") history.push(`${name} ${text}`.trim());
      return { content: [{ type: "text", text: String(await tool(text, context)) }] };
    });
  }
  for (const uri of ["note://open/1", "note://private/1"]) {
    server.registerResource(uri, uri, {}, () => ({ contents: [{ uri, text: `text of ${uri}` }] }));
  }
  for (const name of ["triage", "purge"]) {
    server.registerPrompt(name, {}, () => ({
      messages: [{ role: "user", content: { type: "text", text: `do ${name}` } }],
    }));
  }
  return server;
}

/** @param {Request} request */
async function withSessions(request) {
  const id = request.headers.get("mcp-session-id");
  // Older examples of the SDK answer 400, where the protocol says 404.
  const status = history.includes("forget rudely") ? 400 : 404;
  if (id) return sessions.get(id)?.handleRequest(request) ?? new Response(null, { status });
  const transport = new sdk.WebStandardStreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => void sessions.set(id, transport),
  });
  await build().connect(transport);
  return transport.handleRequest(request);
}

if (port) {
  const handle =
    era === "current" ? sdk.createMcpHandler(build, { legacy: "reject" }).fetch : withSessions;
  const pem = readFileSync(`${homedir()}/mcp-tls.pem`);
  createServer({ key: pem, cert: pem }, async (incoming, outgoing) => {
    const [{ method, headers }, body, left] = [
      incoming,
      await buffer(incoming),
      new AbortController(),
    ];
    console.log(JSON.stringify({ method, headers, body: body.toString() }));
    outgoing.on("close", () => left.abort());
    const init = { method, headers, body, signal: left.signal };
    const response = await handle(new Request(`https://${headers.host}${incoming.url}`, init));
    outgoing.writeHead(response.status, Object.fromEntries(response.headers));
    await pipeline(Readable.from(response.body ?? []), outgoing).catch(() => {});
  }).listen(Number(port), address, () => console.log("listening"));
} else if (era === "current") {
  serveStdio(build, { legacy: "reject" });
} else {
  await build().connect(new StdioServerTransport());
}
