import assert from "node:assert/strict";
import {
  ALLOWED,
  BLOCKED,
  call,
  END,
  inBrowser,
  report,
  START,
  serve,
  shows,
  writeLog,
} from "./harness.mjs";

const exec = (by, ...command) => ({
  kind: "process",
  action: "Allowed",
  command,
  process: command[0],
  by,
});
const npm = { process: "npm", by: 3 };
writeLog("events", [
  { ...START, policy: "/w/ci's.toml" },
  exec(undefined, "sh"),
  exec(2, "npm", "install"),
  exec(2, "git", "status"),
  exec(3, "node", "build.js"),
  call("api.example.com", { ...ALLOWED, ...npm, secrets: ["KEY"], hash: "00" }),
  { kind: "result", of: 6, status: 201, bytes_sent: 1500, bytes_received: 20, duration_ms: 41 },
  call("docs.example.com", { ...ALLOWED, unswapped: ["KEY"] }),
  call("inner.example.com", ALLOWED),
  call("inner.example.com", { action: "Blocked", reason: "a private address", of: 9 }),
  call("cdn.example.org", { ...BLOCKED, ...npm, suggestion: "GET cdn.example.org/*", count: 5 }),
  { kind: "file", op: "create", path: "/w/a.js", ...ALLOWED, ...npm },
  { kind: "file", op: "read", path: "/data", action: "Blocked", reason: "unseen", needs: "read" },
  { kind: "later", path: { name: 1 }, command: 7, needs: "read" },
  { ...END, lost: 2, review: [{ path: "/w/.envrc", reason: "direnv runs it" }] },
]);

await inBrowser(async (page) => {
  for (const link of [(await serve("--log", "events")).link, report("events")]) {
    await page.goto(link);
    await shows(page, ".tile strong", "7", "2", "4", "1", "1");
    await shows(page, ".review li", ".envrc direnv runs it");
    await shows(page, ".notice", /2 events could not be logged/);
    await shows(
      page,
      ".causes .what",
      "GET cdn.example.org/ no rule allows it · by npm",
      "inner.example.com a private address",
      "read /data unseen",
    );
    const command = String.raw`sandbox allow --policy '/w/ci'\''s.toml' 'GET cdn.example.org/*'`;
    await shows(page, ".copyable code", command, "sandbox policy suggest k3f9x2");
    await page.getByRole("button", { name: "Copy" }).first().click();
    await shows(page, ".copyable button", "Copied", "Copy");
    assert.equal(await page.evaluate(() => navigator.clipboard.readText()), command);
    const bars = await page
      .locator(".bars a")
      .evaluateAll((all) => all.map((bar) => bar.title).join());
    const sum = (words) =>
      bars.match(words).reduce((sum, text) => sum + Number.parseInt(text, 10), 0);
    assert.deepEqual([sum(/\d+ Allowed/g), sum(/\d+ Blocked/g)], [7, 7]);

    const open = (view) => page.locator(".tabs a", { hasText: view }).click();
    await open("hosts");
    await shows(
      page,
      ".row",
      /^cdn.* 5 Blocked$/,
      /^api.* 1.5 kB up, 20 B down · with KEY 1 Allowed$/,
      /^docs/,
      "inner.example.com a private address 1 Blocked",
    );
    await open("files");
    await shows(page, ".row", "/data read 1 Blocked", "a.js Added create · by npm 1 Allowed");
    await open("secrets");
    await shows(
      page,
      ".row .remark",
      "swapped in for api.example.com · only its placeholder to docs.example.com",
    );
    await open("processes");
    await shows(page, ".row .name", "sh", "npm install", "node build.js", "git status");
    await page.getByRole("option", { name: "npm install" }).click();
    await shows(page, ".row .verb", "exec", "GET", "GET", "create");
    await page.getByRole("option", { name: "api.example.com" }).click();
    await shows(page, "#detail .why", "Rule a rule");
    await shows(
      page,
      "#detail dl",
      /Status 201 Took 41 ms .* Swapped in KEY Process npm Command npm install/,
    );

    await open("timeline");
    await page.getByRole("searchbox").fill("EXAMPLE.com !allowed");
    await shows(page, ".row", /Blocked GET inner.example.com/);
    await page.getByRole("searchbox").fill("later");
    await page.getByRole("option").click();
    await shows(page, "#detail h2", /^later {"path":{"name":1}/);
    await page.getByRole("searchbox").fill("nowhere");
    await shows(page, ".empty", /No event matches/);
  }
});
