import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { inBrowser, sandbox, serve, shows } from "./harness.mjs";

const AGENT = `get() { curl -s -o /dev/null -w '%{http_code} ' "$1"; }
  get 'https://once.example.org/a'; get https://never.example.org
  get https://always.example.org; get https://always.example.org`;

await inBrowser(async (page) => {
  writeFileSync("sandbox.toml", '[network]\nunlisted = "ask"\n');
  sandbox("policy", "trust");
  await page.goto((await serve()).link);
  const run = spawn("sandbox", ["run", "--", "sh", "-c", AGENT]);
  let statuses = "";
  run.stdout.on("data", (text) => (statuses += text));
  const ended = once(run, "close");
  const press = (name) => page.getByRole("button", { name, exact: true }).click();

  await shows(page, ".enforced h2", "Reach once.example.org");
  await shows(page, ".claimed dd", "GET https://once.example.org/a", "curl");
  assert.match(await page.title(), /^\(1\) /);
  await press("Allow once");

  await shows(page, ".enforced h2", "Reach never.example.org");
  await page.keyboard.press("w");
  await shows(page, "#questions :focus", "Deny");
  await page.keyboard.press("Enter");

  await shows(page, ".enforced h2", "Reach always.example.org");
  await shows(page, "#questions footer p", "Always adds it to /mnt/home/project/sandbox.toml");
  await press("Always allow");
  await shows(page, ".answered", /allowed always.example.org in/);
  await ended;
  assert.equal(statuses, "200 403 200 200 ");
  assert.match(readFileSync("sandbox.toml", "utf8"), /allow = \["always.example.org"\]/);
  await shows(page, "#questions article");
});
