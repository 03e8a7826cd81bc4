import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, readFileSync, writeFileSync } from "node:fs";
import { inBrowser, shows } from "./harness.mjs";

const RULES = `# Ours.
deny = ["**/private*"] # since May
[roots]
reference = "s3://acme-data/reference" # read-only
scratch = "<b>data</b>"
`;
writeFileSync("door.toml", RULES);
const server = spawn("sandbox-door", ["--rules", "door.toml", "settings"], {
  stdio: ["ignore", "pipe", "ignore"],
});
process.on("exit", () => server.kill());
const link = (await once(server.stdout, "data")).toString().trim();
const file = () => readFileSync("door.toml", "utf8");

const token = new URL(link).searchParams.get("token");
const status = async (path, options) => (await fetch(new URL(path, link), options)).status;
assert.equal(await status("/"), 401);
assert.equal(await status(`/api/rules?token=${token}`), 401);
const headers = { authorization: `Bearer ${token}`, origin: "http://example.com" };
assert.equal(await status("/api/save", { method: "POST", headers }), 403);

await inBrowser(async (page) => {
  await page.goto(link);
  await shows(page, "#roots li", "reference s3://acme-data/reference", "scratch <b>data</b>");
  await page.getByLabel("Try a path").fill("reference/hr/pay.csv");
  await shows(page, "#verdict", /^Allowed .* root reference/);

  await page.getByLabel("Denied in every root").fill("**/private*\n*.{a,b}");
  await shows(page, "#status", /no braces/);
  await page.getByRole("button", { name: "Save" }).click();
  await page.getByLabel("Denied in every root").fill("**/private*\nHR/");
  await shows(page, "#verdict", /^Denied .* "HR\/"/);
  await page.getByLabel("Hidden columns").fill("ssn");
  await page.getByRole("checkbox", { name: "reference" }).uncheck();
  await shows(page, "#verdict", /^Denied .* is in no root/);
  assert.equal(file(), RULES);

  await page.getByRole("button", { name: "Save" }).click();
  await shows(page, "#status", /^Saved/);
  const listed = RULES.replace('*"] # since May', '*", "HR/"] # since May\nhide_columns = ["ssn"]');
  assert.equal(file(), listed.replace(/"s3.*"/, "{ path = $&, enabled = false }"));
  await page.reload();
  await page.getByRole("checkbox", { name: "reference", checked: false }).check();
  await page.getByRole("button", { name: "Save" }).click();
  await shows(page, "#status", /^Saved/);
  assert.equal(file(), listed);

  appendFileSync("door.toml", 'home = "~"\n');
  await page.getByRole("checkbox", { name: "scratch" }).uncheck();
  await page.getByRole("button", { name: "Save" }).click();
  await shows(page, "#status", /has changed since/);
  assert.equal(file(), `${listed}home = "~"\n`);
});
