import assert from "node:assert/strict";
import { ALLOWED, END, inBrowser, report, START, serve, shows, writeLog } from "./harness.mjs";

const MARKUP = "<img src=x onerror=alert(1)></script>";
const tool = (name, json, fields) => ({
  kind: "tool",
  server: "tickets",
  tool: name,
  arguments: json,
  process: "agent",
  by: 2,
  ...fields,
});
const picked = { ...ALLOWED, secrets: ["TICKETS_TOKEN"] };
const answer = JSON.stringify({ content: [{ type: "text", text: `Disk full\n${MARKUP}\u202e` }] });
writeLog("events", [
  START,
  { kind: "process", action: "Allowed", command: ["agent"], process: "agent" },
  tool("search", '{"query":"disk, {full}","after":12345678901234567890,"tags":[]}', picked),
  { kind: "result", of: 3, duration_ms: 40, result: answer },
  tool("search", '{"query":"cut \\"of', { ...picked, truncated: true }),
  { kind: "result", of: 5, duration_ms: 2, error: "the server has ended" },
  tool("close", '{"id":7}', { action: "Blocked", reason: "not picked", suggestion: "a", count: 3 }),
  END,
]);

await inBrowser(async (page) => {
  for (const link of [(await serve("--log", "events")).link, report("events")]) {
    await page.goto(link);
    await shows(page, ".tile.tool", "Tool calls 2 of 1 tool");
    await shows(page, ".tile.blocked strong", "3");
    await shows(
      page,
      ".causes li",
      "tickets/close not picked · by agent 3×",
      "tickets/search the server has ended · by agent 1×",
    );
    await page.getByRole("button", { name: "tickets/close" }).click();
    await shows(page, "#detail .why", "Reason not picked");
    await shows(page, ".allow, .copyable");
    const bars = await page.locator(".bars a").evaluateAll((all) => all.map((bar) => bar.title));
    assert.match(bars.join(), /1 Allowed, 0 Blocked.*0 Allowed, 3 Blocked/);

    await page.keyboard.press("6");
    await shows(page, ".row", "TICKETS_TOKEN swapped in for tickets/search 2 Allowed");
    await page.keyboard.press("7");
    await shows(
      page,
      ".row",
      "tickets/close not picked 3 Blocked",
      "tickets/search 42 ms in all · 1 failed · with TICKETS_TOKEN 2 Allowed",
    );
    await page.getByRole("option", { name: "tickets/search" }).click();
    await shows(page, ".row .remark", "40 ms", "failed: the server has ended");
    await page.getByRole("option", { name: "failed" }).click();
    await shows(page, ".payload", /^Arguments { "query": "cut \\"of The rest was too long/);

    await page.getByRole("searchbox").fill("ONERROR");
    await shows(page, ".row .remark", "40 ms");
    await page.getByRole("option").click();
    await shows(
      page,
      ".payload pre",
      '{ "query": "disk, {full}", "after": 12345678901234567890, "tags": [] }',
      `Disk full ${MARKUP}\\u{202e}`,
    );
    await shows(page, "img");
  }
});
