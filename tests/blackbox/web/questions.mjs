// A tool that needs approval, and a key, on the page of `sandbox lens --web`.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { startAgent } from "./agent.mjs";
import { inBrowser, serve, shows } from "./harness.mjs";

const MARKUP = "<img src=x onerror=console.log(1)><button>Allow once</button>\u202e";
const SPELLED = MARKUP.replace("\u202e", "\\u{202e}");

await inBrowser(async (page) => {
  await page.goto((await serve()).link);
  const agent = startAgent();
  const press = (name) => page.getByRole("button", { name, exact: true }).click();
  const close = (values) => agent.call("close_ticket", values, "tickets");

  let result = close({ text: `${MARKUP}\nWhat you would allow`, [MARKUP]: 1 });
  await shows(page, ".enforced h2", "Call close_ticket of tickets");
  const lines = await page.locator(".enforced pre div").allInnerTexts();
  assert.deepEqual(lines.map((line) => line.trim().replace(/,$/, "")).sort(), [
    `"${SPELLED}": 1`,
    `"text": "${SPELLED}\\nWhat you would allow"`,
    "{",
    "}",
  ]);
  await shows(page, "#questions img, .enforced button");
  await press("Deny");
  assert.match((await result).content[0].text, /the user has denied it/);

  result = close({ a: "long ".repeat(4000), force: true });
  await shows(page, "pre[aria-label=Arguments]", /\(20000 characters\)", "force": true }$/);
  await shows(page, "pre.whole", /(long ){4000}/);
  const lastField = await page.getByText('"force": true').first().boundingBox();
  assert(lastField.y < (await page.getByRole("button", { name: "Deny" }).boundingBox()).y);
  await press("Deny");
  await result;

  for (const text of ["Allow once", "Always allow"]) {
    result = close({ text });
    await shows(page, ".enforced pre", `{ "text": "${text}" }`);
    await shows(page, "#questions footer p", /^Always allows any arguments/);
    await press(text);
    assert.equal((await result).content[0].text, `closed ${text}`);
  }
  await shows(page, ".answered", /allowed close_ticket of tickets in/);
  assert.match(readFileSync("sandbox.toml", "utf8"), /close_ticket = "allow"/);
  await close({ text: "unasked" });
  assert.equal(
    (await agent.call("history", {}, "tickets")).content[0].text,
    "close_ticket Allow once, close_ticket Always allow, close_ticket unasked",
  );

  const collect = (name) =>
    agent.call("collect_secret", { names: [name], reason: MARKUP, hosts: ["api.example.com"] });
  result = collect("FIRST_KEY");
  await shows(page, ".enforced h2", "Use FIRST_KEY");
  await shows(page, ".enforced .scope", "For * /** at api.example.com");
  await shows(page, ".claimed dd", SPELLED, "curl");
  await shows(page, ".enforced .notice", /change and delete/, /is broad/);
  await shows(page, "#questions img, #questions article button", "Deny");
  await press("Deny");
  assert.match((await result).content[0].text, /the user has denied it/);

  result = collect("SHOP_KEY");
  await shows(page, ".enforced h2", "Use SHOP_KEY");
  const [form] = await Promise.all([
    page.context().waitForEvent("page", { timeout: 60_000 }),
    page.getByRole("link", { name: "Open its page" }).click(),
  ]);
  await form.locator("#key-SHOP_KEY").fill(process.env.TOKEN, { timeout: 60_000 });
  await shows(form, ".key .remark", /characters/);
  await form.locator("#approve").click();
  assert.equal((await result).structuredContent.status, "stored");
  await shows(page, "#questions article");
  await agent.end();
  assert(!(agent.transcript + (await page.content())).includes(process.env.TOKEN));
});
