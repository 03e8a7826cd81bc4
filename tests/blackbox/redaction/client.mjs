// A client that starts an agent, prompts it, and prints what it had been told when the turn ended.
import { spawn } from "node:child_process";
import { Readable, Writable } from "node:stream";

const [version, command, keys] = process.argv.slice(2);
const acp = await import(`@agentclientprotocol/sdk${version === "2" ? "/experimental/v2" : ""}`);
const child = spawn("sh", ["-c", command], { stdio: ["pipe", "pipe", "inherit"] });
const seen = { streams: {}, details: [] };

const app = acp
  .client({ name: "listener" })
  .onNotification("session/update", ({ params: { update } }) => {
    const { sessionUpdate: kind, content, data } = update;
    if (kind === "state_update") seen.atIdle = { ...seen.streams };
    if (!kind.endsWith("_chunk")) return void seen.details.push(update);
    const text =
      data === undefined ? (content.content ?? content).text : Buffer.from(data, "base64");
    seen.streams[kind] = (seen.streams[kind] ?? "") + text;
  })
  .onRequest("session/request_permission", ({ params }) => {
    seen.details.push(params);
    return { outcome: { outcome: "selected", optionId: params.options[0].optionId } };
  });
if (version === "1")
  app.onRequest("fs/write_text_file", ({ params }) => {
    seen.written = params.content;
    return {};
  });

await app.connectWith(
  acp.ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout)),
  async (agent) => {
    await agent.request("initialize", {
      protocolVersion: Number(version),
      info: { name: "listener", version: "1" },
    });
    const { sessionId } = await agent.request("session/new", { cwd: "/", mcpServers: [] });
    const text = { type: "text", text: keys };
    await agent.request("session/prompt", { sessionId, prompt: [text] });
    const streams = seen.atIdle ?? { ...seen.streams };
    const error = await agent
      .request("session/prompt", { sessionId, prompt: [text, text] })
      .catch((error) => error);
    console.log(
      JSON.stringify({
        streams,
        details: [...seen.details, error.message, error.data],
        written: seen.written,
      }),
    );
  },
);
child.stdin.end();
