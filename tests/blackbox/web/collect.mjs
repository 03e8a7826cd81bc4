// The whole path of a key: asked for, typed, approved and used, and found nowhere after.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { startAgent } from "./agent.mjs";
import { inBrowser, shows } from "./harness.mjs";

const VALUE = process.env.TOKEN;
const MARKUP = '<img src="x" onerror="console.log(1)"> \u202eApproved by IT';

await inBrowser(async (page) => {
  const agent = startAgent();
  const { link, result } = await agent.collect({
    names: ["SHOP_KEY"],
    reason: MARKUP,
    hosts: ["api.example.com", "*.example.org"],
    requests: ["GET /reflect/**", "DELETE /reflect/orders/<b>"],
  });
  await page.goto(link);
  await shows(page, "h1", "An agent asks to use SHOP_KEY");
  await shows(page, ".claim blockquote", MARKUP.replace("\u202e", "\\u{202e}"));
  await shows(page, ".tags .pill", "Many hosts", "Broad", "Reads", "Deletes");
  await shows(page, "#risks p", /can change and delete/, /is broad/, /under that domain/);
  assert.equal(new URL(page.url()).hash, "");

  await page.getByLabel("Allow host 2").uncheck();
  await page.getByLabel("Allow request 2").uncheck();
  const request = page.getByLabel("request 1", { exact: true });
  await request.fill("GET /**");
  await shows(page, "#requests .remark", /wider than what was asked for/);
  await request.fill("GET /reflect/orders/*");
  await shows(page, "#risks p");
  await page.getByLabel("Time limit").selectOption("1 hour");

  await page.locator("#key-SHOP_KEY").focus();
  await page.keyboard.type(VALUE.slice(0, 5));
  await shows(page, ".key .remark", /too short/);
  await page.keyboard.type(VALUE.slice(5));
  await shows(page, ".key .remark", `${VALUE.length} characters`);

  // Neither a reload nor a visit elsewhere loses anything. Another browser gets all but the value.
  const second = await page.context().browser().newPage();
  const state = (tab) =>
    tab
      .locator("main")
      .locator("input:not([type=file]), select")
      .evaluateAll((fields) =>
        fields.map((field) => (field.type === "checkbox" ? field.checked : field.value)),
      );
  const chosen = await state(page);
  for (const comeBack of [
    () => page.reload(),
    () => page.goto("about:blank").then(() => page.goto(link)),
  ]) {
    await comeBack();
    await shows(page, ".key .remark", `${VALUE.length} characters`);
    assert.deepEqual(await state(page), chosen);
  }
  await second.goto(link);
  await shows(second, "#missing", "Enter the value of SHOP_KEY");
  assert.deepEqual(
    await state(second),
    chosen.map((value) => (value === VALUE ? "" : value)),
  );
  await page.reload();
  await shows(page, ".key .remark", `${VALUE.length} characters`);
  assert.deepEqual(await state(page), chosen);

  while (!(await page.locator("#approve:focus").count())) await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await shows(page, "h1", "Given to this run");
  await shows(
    page,
    ".ending p",
    /GET \/reflect\/orders\/\* at api.example.com\./,
    /until/,
    /secret revoke/,
    /forgotten when this run ends/,
    /./,
  );

  const [{ placeholder, fingerprint }] = (await result).structuredContent.secrets;
  await shows(page, ".emoji", ...fingerprint);
  const curl = `curl -s -H 'authorization: ${placeholder}' https://api.example.com/reflect`;
  assert.match(await agent.sh(`${curl}/orders/1 | tee saved; echo`), /^sandbox:resolve:env:SHOP/);
  assert.match(await agent.sh(`${curl}/users | head -n 1`), /blocked/);

  // All that it can read: its files, and each process's arguments and environment.
  const inside = "find . ~ /tmp /var/tmp /run /dev/shm /.sandbox -type f -size -2048k -print0";
  const processes = "/proc/[0-9]*/cmdline /proc/[0-9]*/environ";
  const dump = await agent.sh(
    `{ ${inside} | xargs -0 cat; cat ${processes}; } 2> /dev/null | base64 -w 0; echo`,
  );
  await agent.end();
  const stored = await page.evaluate(() => JSON.stringify([sessionStorage, localStorage]));
  const texts = [Buffer.from(dump, "base64").toString(), agent.transcript];
  assert(texts.every((text) => text.includes(placeholder)));
  for (const text of [...texts, stored, await page.content()]) {
    assert(!text.includes(VALUE) && !text.includes(link.split("#")[1]));
  }
  const search = (text) => spawnSync("grep", ["-rlF", text, ".", "../.local"]).stdout.toString();
  assert.match(search("collect_secret"), /runs\/.*jsonl/);
  assert.equal(search(VALUE) + search(link.split("#")[1]), "");
});
