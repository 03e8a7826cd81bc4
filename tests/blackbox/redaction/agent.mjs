// An agent that says the keys in its prompt in every way that its version of ACP has.
import { Readable, Writable } from "node:stream";

const version = Number(process.argv[2]);
const acp = await import(`@agentclientprotocol/sdk${version === 2 ? "/experimental/v2" : ""}`);
const block = (text) => ({ type: "text", text });

async function turn(client, sessionId, keys) {
  const send = (sessionUpdate, rest) =>
    client.notify("session/update", { sessionId, update: { sessionUpdate, ...rest } });
  const stream = async (kind, shape) => {
    for (const part of `é ${keys} sk`.match(/.{1,5}/g)) await send(kind, shape(part));
  };
  console.error(keys);
  for (const kind of ["user_message_chunk", "agent_thought_chunk", "agent_message_chunk"]) {
    await stream(kind, (part) => ({ messageId: kind, content: block(part) }));
  }
  const diff =
    version === 1
      ? { path: "/a", oldText: keys, newText: keys }
      : { changes: [{ operation: "add", path: "/a" }], patch: { format: "git_patch", text: keys } };
  const toolCall = {
    toolCallId: "call-1",
    title: keys,
    kind: "execute",
    content: [
      { type: "content", content: block(keys) },
      { type: "diff", ...diff },
    ],
    locations: [{ path: `/${keys}`, line: 3 }],
    rawInput: { command: keys },
    rawOutput: [keys],
  };
  await send(version === 1 ? "tool_call" : "tool_call_update", toolCall);
  const entries = [{ content: keys, priority: "high", status: "pending" }];
  const options = [{ optionId: "call-2", name: keys, kind: "allow_once" }];
  const subject =
    version === 1 ? { toolCall } : { title: keys, subject: { type: "tool_call", toolCall } };
  const { outcome } = await client.request("session/request_permission", {
    sessionId,
    options,
    ...subject,
  });
  if (outcome.optionId !== "call-2") throw new Error("another option was chosen");
  if (version === 1) {
    await send("plan", { entries });
    await client.request("fs/write_text_file", { sessionId, path: "/a", content: keys });
  } else {
    await send("plan_update", { plan: { type: "items", planId: "call-3", entries } });
    await stream("terminal_output_chunk", (part) => ({
      terminalId: "t",
      data: Buffer.from(part).toString("base64"),
    }));
    await stream("tool_call_content_chunk", (part) => ({
      toolCallId: "call-1",
      content: { type: "content", content: block(part) },
    }));
    await send("state_update", { state: "idle", stopReason: "end_turn" });
  }
}

acp
  .agent({ name: "talker" })
  .onRequest("initialize", () => ({
    protocolVersion: version,
    info: { name: "talker", version: "1" },
  }))
  .onRequest("session/new", () => ({ sessionId: "call-0" }))
  .onRequest("session/prompt", async ({ params, client }) => {
    const keys = params.prompt[0].text;
    if (params.prompt.length > 1) throw new acp.RequestError(-32603, keys, { keys });
    await turn(client, params.sessionId, keys);
    return version === 1 ? { stopReason: "end_turn" } : { messageId: "m" };
  })
  .connect(acp.ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin)));
