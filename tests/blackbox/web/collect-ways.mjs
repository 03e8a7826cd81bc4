// The other ways through the page that takes keys: a file, a paste, a decline, and no agent.

import assert from "node:assert/strict";
import { execSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { startAgent } from "./agent.mjs";
import { inBrowser, sandbox, shows } from "./harness.mjs";

const file = (text) => ({ name: "keys.txt", mimeType: "text/plain", buffer: Buffer.from(text) });

await inBrowser(async (page) => {
  execSync("git init -q . && echo OTHER=1 > .env && git add .env");
  const agent = startAgent();
  const ask = async (values) => {
    const asked = await agent.collect({ reason: "To test.", ...values });
    await page.goto(asked.link);
    return asked;
  };

  const dotenv = await ask({ names: ["DB_URL", "DB_CERT"], dotenv: ".env" });
  await shows(page, ".path", `${process.cwd()}/.env`);
  await shows(page, ".risks p", /The agent can read these keys/);
  await page.locator("#key-DB_URL-file").setInputFiles(file("A=1\n"));
  await shows(page, ".key .remark", /no value for DB_URL/);
  await page.locator("#key-DB_URL-file").setInputFiles(file("\ufeffDB_URL=db://made-up\r\nA=1"));
  await shows(page, ".key .remark", "12 characters");
  const settings = JSON.stringify({ DB_CERT: "first\nsecond", STRIPE_KEY: "unwanted" });
  await page.evaluate((text) => navigator.clipboard.writeText(text), settings);
  await page.locator("#key-DB_CERT").press("Control+v");
  await page.getByLabel("Show DB_CERT").click();
  await shows(page, ".preview:visible", "first second");
  await shows(page, "#missing", /Git tracks the file/);
  await page.getByLabel("Write it anyway").check();
  await page.getByRole("button", { name: "Write to the file" }).click();
  assert.equal((await dotenv.result).structuredContent.status, "written");
  assert.equal(
    readFileSync(".env", "utf8"),
    "OTHER=1\nDB_URL=db://made-up\nDB_CERT='first\nsecond'\n",
  );

  await page.setViewportSize({ width: 360, height: 640 });
  await page.emulateMedia({ colorScheme: "dark" });
  const host = `api.stripe.com.${"long-label.".repeat(9)}example.com`;
  const stray = await ask({ names: ["STRIPE_KEY"], hosts: [host] });
  await shows(page, ".key .remark", /is not a host of Stripe/);
  await shows(page, "#hosts code", host);
  assert.match(await page.getByRole("link").getAttribute("href"), /^https:..dashboard.stripe.com/);
  assert(await page.locator("main").evaluate((main) => main.scrollWidth <= main.clientWidth));
  await page.getByRole("button", { name: "Decline…" }).press("Enter");
  await page.keyboard.type("Wrong host.\n");
  await shows(page, "h1", "Declined");
  const declined = { status: "declined", reason: "Wrong host." };
  assert.deepEqual((await stray.result).structuredContent, declined);

  await ask({ names: ["SHOP_KEY"], hosts: ["api.example.com"] });
  await page.locator("#key-SHOP_KEY").fill("made-up-value");
  await agent.end("SIGKILL");
  await shows(page, "#disconnected", /^Disconnected/);
  assert.equal(await page.locator("#key-SHOP_KEY").inputValue(), "made-up-value");
  assert.equal(await page.locator("#approve").getAttribute("aria-disabled"), "true");

  const set = spawn("sandbox", ["secret", "set", "SHOP_KEY", "--web"]);
  const ended = once(set, "close");
  await page.goto((await once(set.stdout, "data")).toString().trim());
  await page.getByLabel("Add a host").click();
  await page.keyboard.type("api.example.com");
  await page.locator("#key-SHOP_KEY").fill("made-up-value");
  await page.getByLabel("One use only").check();
  await page.getByRole("button", { name: "Store" }).click();
  await shows(page, "h1", "Saved");
  assert.deepEqual(await ended, [0, null]);
  assert.match(sandbox("secret", "list"), /SHOP_KEY +active +api.example.com .* 1 of 1 uses left/);
});
