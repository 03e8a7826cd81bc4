// The official SDK's client, for scripts that run inside a sandbox.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

/**
 * @param {string} name a connection's, or "" for the built-in tools
 * @param {"http" | "stdio"} way
 * @param {"earlier" | "current"} era
 */
export async function connect(name, way, era) {
  const versionNegotiation = { mode: era === "current" ? { pin: "2026-07-28" } : "legacy" };
  const client = new Client({ name: "test", version: "1" }, { versionNegotiation });
  await client.connect(
    way === "http"
      ? new StreamableHTTPClientTransport(new URL(`http://mcp.sandbox.internal/${name}`))
      : new StdioClientTransport({ command: "sandbox", args: name ? ["mcp", name] : ["mcp"] }),
  );
  return client;
}

/**
 * Works with a client of each transport and each era in turn.
 * @param {string} name
 * @param {(client: Client, label: string) => Promise<void>} work
 */
export async function everyWay(name, work) {
  for (const way of /** @type {const} */ (["http", "stdio"])) {
    for (const era of /** @type {const} */ (["earlier", "current"])) {
      const client = await connect(name, way, era);
      await work(client, `${way}-${era}`);
      await client.close();
    }
  }
}

/**
 * The text of a tool's result.
 * @param {Client} client
 * @param {string} name
 * @param {string} [text]
 * @param {import("@modelcontextprotocol/client").RequestOptions} [options]
 */
export async function call(client, name, text, options) {
  const result = await client.callTool({ name, arguments: { text } }, options);
  return `${result.isError ? "error: " : ""}${result.content[0].text}`;
}

/** @param {() => unknown} condition */
export async function eventually(condition) {
  for (let tries = 0; !(await condition()); tries++) {
    if (tries > 1000) throw new Error(`never: ${condition}`);
    await new Promise((go) => setTimeout(go, 30));
  }
}
