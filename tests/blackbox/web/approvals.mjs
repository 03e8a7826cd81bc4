import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { inBrowser, sandbox, serve, shows } from "./harness.mjs";

const AGENT = `get() { curl -s -o /dev/null -w '%{http_code} ' "$1"; }
  get 'https://once.example.org/a'; get https://never.example.org
  get https://always.example.org; get https://always.example.org`;

await inBrowser(async (page) => {
  writeFileSync("sandbox.toml", '[network]\nunlisted = "ask"\n');
  sandbox("policy", "trust");
  const { server, link } = await serve();
  await page.goto(link);
  const run = spawn("sandbox", ["run", "--", "sh", "-c", AGENT]);
  let statuses = "";
  run.stdout.on("data", (text) => (statuses += text));
  const ended = once(run, "close");
  const press = (name) => page.getByRole("button", { name, exact: true }).click();

  await shows(page, ".enforced h2", "Reach once.example.org");
  await shows(page, ".calls li", "GET https://once.example.org/a");
  await shows(page, ".claimed dd", "curl");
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

  // What Allow once sends is what is listed, however late the page hears of another call.
  const several = `get() { curl -s -o /dev/null -X $1 https://several.example.org/$1; }
    get GET & get DELETE & until [ -e late ]; do sleep 0.05; done; get POST; wait`;
  spawn("sandbox", ["run", "--", "sh", "-c", several], { stdio: "ignore" });
  await shows(page, ".calls li", /^(GET|DELETE) /, /^(GET|DELETE) /);
  const stale = await page.evaluate(async () =>
    (
      await fetch("/api/approvals", {
        headers: { authorization: `Bearer ${new URLSearchParams(location.search).get("token")}` },
      })
    ).text(),
  );
  await page.route("**/api/approvals", (route) => route.fulfill({ body: stale }));
  writeFileSync("late", "");
  while (!sandbox("approve").includes("POST")) await setTimeout(25);
  await press("Allow once");
  await shows(page, ".answered", /this once/);
  await page.unroute("**/api/approvals");
  await shows(page, ".calls li", "POST https://several.example.org/POST");
  assert(!sandbox("lens", "--action", "allowed", "--kind", "network").includes("POST"));

  server.kill();
  await shows(page, "#questions [role=alert]", /^Disconnected/);
  await shows(page, ".calls li", /^POST/);
  await shows(page, "#questions footer button:enabled");
});
