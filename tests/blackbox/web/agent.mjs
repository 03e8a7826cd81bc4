// An agent in a sandbox, for the page that takes keys. Its shell and its MCP server share one output.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import { sandbox } from "./harness.mjs";

export function startAgent(command = ["sh"]) {
  const run = spawn("sandbox", ["run", "--", ...command]);
  process.on("exit", () => run.kill());
  const lines = createInterface({ input: run.stdout })[Symbol.asyncIterator]();
  const agent = {
    transcript: "",
    /** Runs a command that prints one line. */
    async sh(script) {
      run.stdin.write(`${script}\n`);
      return (await lines.next()).value;
    },
    /** Gives a tool's result. */
    async call(name, values, connection = "") {
      const params = { name, arguments: values };
      const call = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params });
      const url = `http://mcp.sandbox.internal/${connection}`;
      const line = await agent.sh(
        `{ curl -s --json @- ${url} | tr -d '\\n'; echo; } <<'END'\n${call}\nEND`,
      );
      return line && JSON.parse(line).result;
    },
    /** Gives the link, as the person gets it, and the call's result to wait for. */
    async collect(values) {
      const result = agent.call("collect_secret", values);
      for (let tries = 0; tries < 1500; tries++, await setTimeout(20)) {
        const question = sandbox("approve", "--json");
        if (question) return { link: JSON.parse(question).link, result };
      }
      throw new Error(`no question came: ${agent.transcript}`);
    },
    async end(signal) {
      signal ? run.kill(signal) : run.stdin.end();
      await once(run, "close");
    },
  };
  for (const stream of [run.stdout, run.stderr]) {
    stream.on("data", (bytes) => {
      agent.transcript += bytes;
    });
  }
  return agent;
}
