// The list of stored keys and logins, and a revocation that meets a running sandbox.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { inBrowser, sandbox, shows } from "./harness.mjs";

const store = (...words) =>
  execFileSync("sandbox", ["secret", "set", ...words], { input: process.env.TOKEN });

await inBrowser(async (page) => {
  const server = spawn("sandbox", ["secret", "list", "--web"], {
    stdio: ["ignore", "pipe", "ignore"],
  });
  process.on("exit", () => server.kill());
  const link = (await once(server.stdout, "data")).toString().trim();
  assert.equal((await fetch(new URL("/api/secrets", link))).status, 401);
  await page.goto(link);
  await shows(page, ".empty strong", "Nothing is stored");

  store("SHARED", "--all-projects", "--host", "other.example.com");
  store("STORED", "--host", "api.example.com");
  // A login in the private home moves to the store.
  const login = JSON.stringify({
    claudeAiOauth: {
      accessToken: "made-up-access",
      refreshToken: "made-up-refresh",
      accountUuid: "<b>me</b>",
    },
  });
  sandbox("run", "--", "sh", "-c", `mkdir ~/.claude; echo '${login}' >~/.claude/.credentials.json`);
  sandbox("run", "--preset", "claude", "--", "true");
  await shows(page, "main h2", "Logins", "Keys");
  await shows(
    page,
    ".secret header",
    "login:claude active <b>me</b> Revoke",
    "SHARED active Revoke",
    "STORED active Revoke",
  );

  const call = `curl -so /dev/null -w '%{http_code}' -H "authorization: $STORED" https://api.example.com/orders`;
  const run = spawn("sandbox", [
    "run",
    "--secret",
    "STORED",
    "--",
    "sh",
    "-c",
    `${call}; read -r _; ${call}`,
  ]);
  assert.equal((await once(run.stdout, "data")).toString(), "200");
  await page.getByText("Last uses").click();
  await shows(page, ".secret li", /Allowed GET .*api\.example\.com.*\/orders in run/);

  await page.getByRole("button", { name: "Revoke STORED" }).click();
  await page.getByRole("button", { name: "Cancel" }).click();
  assert.doesNotMatch(sandbox("secret", "list"), /revoked/);
  for (const name of ["STORED", "login:claude"]) {
    await page.getByRole("button", { name: `Revoke ${name}` }).click();
    await page.locator("dialog .primary").click();
  }
  await shows(page, ".secret .pill", "revoked", "active", "revoked");
  run.stdin.end("\n");
  assert.equal((await once(run.stdout, "data")).toString(), "403");
  await shows(page, ".secret li", /Blocked/, /Allowed/);
  assert.ok(!(await page.content()).includes(process.env.TOKEN));

  server.kill();
  await shows(page, ".empty strong", "The list cannot be shown");
});
