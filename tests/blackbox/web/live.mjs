import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { inBrowser, sandbox, serve, shows } from "./harness.mjs";

const AGENT = `curl -s -H "authorization: $TOKEN" https://api.example.com/items
  until [ -e go ]; do sleep 0.1; done
  curl -s https://other.example.org
  until curl -sf https://cdn.example.org/lib.js; do sleep 0.3; done`;

await inBrowser(async (page) => {
  const { server, link } = await serve();
  await page.goto(link);
  await shows(page, ".empty", /No runs yet/);
  spawn("sandbox", ["run", "--secret", "TOKEN@api.example.com", "--", "sh", "-c", AGENT], {
    stdio: "ignore",
  });
  await page.getByRole("option", { name: "Running" }).click();
  await shows(page, ".tile.secret strong", "1");
  await shows(page, ".columns .empty", /Nothing has been blocked so far/);

  await page.keyboard.press("2");
  writeFileSync("go", "");
  await page.getByRole("option", { name: /Blocked GET other.example.org/ }).waitFor();
  await page.keyboard.press("1");
  const allow = (rule) => page.getByRole("button", { name: `Allow ${rule}` });
  await allow("cdn.example.org").click();
  await shows(page, "dialog dd", "cdn.example.org", "/mnt/home/project/sandbox.toml");
  // The focus starts on Cancel, and comes back through the updates that went on meanwhile.
  await page.locator(".causes li:first-child", { hasText: "cdn.example.org" }).waitFor();
  await page.keyboard.press("Enter");
  await shows(page, ".causes :focus", "Allow…");
  assert(!existsSync("sandbox.toml"));
  await page.keyboard.press("Enter");
  await page.getByRole("button", { name: "Add the rule" }).click();
  await shows(page, "dialog .outcome", /allowed cdn.example.org in .* has the new network rules/);
  await page.keyboard.press("Escape");
  await shows(page, ".title .pill", "Exit 0");
  await shows(page, ".added", "Rule added");
  assert.equal(readFileSync("sandbox.toml", "utf8"), '[network]\nallow = ["cdn.example.org"]\n');

  // A row follows the policy, wherever that is changed.
  await page.reload();
  await shows(page, ".added", "Rule added");
  writeFileSync("sandbox.toml", "");
  sandbox("policy", "trust");
  await allow("cdn.example.org").waitFor();
  sandbox("allow", "*.example.org");
  await shows(page, ".added", "Rule added", "Rule added");

  writeFileSync("sandbox.toml", "# changed behind the user's back\n");
  await allow("other.example.org").click();
  await page.getByRole("button", { name: "Add the rule" }).click();
  await shows(page, "dialog .outcome.bad", /sandbox policy trust/);
  await page.keyboard.press("Escape");

  writeFileSync("pinned.toml", "");
  const digest = createHash("sha256").digest("hex");
  const flags = [
    "--policy",
    "pinned.toml",
    "--policy-sha256",
    digest,
    "--secret",
    "TOKEN@api.example.com",
  ];
  sandbox(
    "run",
    ...flags,
    "--",
    "sh",
    "-c",
    'curl -s -H "authorization: $TOKEN" https://wrong.example.org',
  );
  const { run } = JSON.parse(sandbox("lens", "--json").split("\n")[0]);
  await page.goto(`${link}#run=${run}`);
  await shows(page, ".causes .pinned", /pinned by its hash/);
  await shows(page, "button.allow");
  await page.getByRole("link", { name: "secrets", exact: true }).click();
  await page.getByRole("option", { name: /TOKEN.*refused for wrong.example.org/ }).waitFor();

  await page.goto(link.replace(/$/, "#run=missing"));
  await shows(page, "#problem", "no run is called missing");
  server.kill();
  await shows(page, "#problem", /The server does not answer/);
});
