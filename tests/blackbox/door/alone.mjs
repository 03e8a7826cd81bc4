// The official client against a door that no sandbox has started.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const requestInit = { headers: { authorization: `Bearer ${process.env.SANDBOX_DOOR_TOKEN}` } };
const transports = [
  () => new StreamableHTTPClientTransport(new URL("http://127.0.0.1:7000/mcp"), { requestInit }),
  () =>
    new StdioClientTransport({ command: "sandbox-door", args: ["serve", "--rules", "door.toml"] }),
];
for (const transport of transports) {
  for (const mode of ["legacy", { pin: "2026-07-28" }]) {
    const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
    await client.connect(transport());
    await client.listTools();
    const ask = async (sql) =>
      (await client.callTool({ name: "query", arguments: { sql } })).content[0].text;
    const { rows } = JSON.parse(await ask("select name from 'data/people.csv' where id = 1"));
    console.log(JSON.stringify(rows), (await ask(`select * from '${mode}'`)).split(":")[0]);
    await client.close();
  }
}
