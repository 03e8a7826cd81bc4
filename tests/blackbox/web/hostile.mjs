import assert from "node:assert/strict";
import { mkdirSync } from "node:fs";
import { inBrowser, report, serve, shows, writeLog } from "./harness.mjs";

const x = `'"></script><!--<script><img src=//x.example onerror=alert(1)>\x1b\n\u202e\u200b\u{e0041}`;
const spelled = String.raw`onerror=alert(1)>\u{1b}\n\u{202e}\u{200b}\u{e0041}`;
const each = (names) => Object.fromEntries(names.split(" ").map((name) => [name, x]));
const both = (event) => ["Allowed", "Blocked"].map((action) => ({ ...event, action, by: 2 }));
const events = [
  { kind: "run", phase: "start", ...each("workspace policy"), command: [x, x], layers: [x] },
  ...both({ kind: "process", ...each("path cwd reason process"), command: [x, x] }),
  ...both({
    kind: "network",
    ...each("protocol host method path rule reason suggestion process"),
    secrets: [x],
    unswapped: [x],
  }),
  { kind: "result", of: 4, error: x, secrets: [x] },
  ...both({ kind: "file", ...each("op path from rule reason process"), needs: "read" }),
  { kind: x, [x]: x },
  { kind: "__proto__", path: x },
  { kind: "run", phase: "reload", error: x },
  { kind: "run", phase: "end", exit: 1, error: x, review: [each("path reason")] },
];
// As a run of the user's own, so that it has the Allow button.
const runs = `${process.env.HOME}/.local/state/sandbox/runs`;
mkdirSync(runs, { recursive: true });
writeLog(`${runs}/1-k3f9x2.jsonl`, events);
writeLog(
  "events",
  events.map((event) => ({ ...event, run: x })),
);

await inBrowser(async (page) => {
  async function isText(selector) {
    await page.locator(selector, { hasText: spelled }).first().waitFor();
    assert.deepEqual(
      [await page.locator("img").count(), await page.locator("script").count()],
      [0, 2],
    );
    const all = await page.evaluate(() => {
      const parts = [...document.querySelectorAll("title, body > :not(script)")];
      return parts.map((part) => part.outerHTML.replace(/>\s+</g, "><")).join("");
    });
    assert.doesNotMatch(all, /[\p{Cc}\p{Cf}]/u);
  }
  const runLink = (await serve()).link;
  for (const link of [runLink, (await serve("--log", "events")).link, report("events")]) {
    await page.goto(link);
    await isText(".review");
    for (const key of "3456") {
      await page.keyboard.press(key);
      await isText(".row");
      await page.keyboard.press("Enter");
      await isText(".chip");
    }
    await page.keyboard.press("2");
    for (const [index, event] of events.entries()) {
      if (event.kind === "result") continue;
      await page
        .locator(".row")
        .nth(index > 5 ? index - 1 : index)
        .click();
      await shows(page, "#detail header .dim", new RegExp(`event ${index + 1}$`));
      await isText("body");
    }
    // Were the page's own code to slip, the browser would refuse it.
    const slip = () => document.createRange().createContextualFragment("<b>");
    page.removeAllListeners("console");
    await assert.rejects(page.evaluate(slip), /TrustedHTML/);
  }
  await page.goto(runLink);
  await page.locator(".allow").first().click();
  await isText("dialog");
  await page.getByRole("button", { name: "Add the rule" }).click();
  await shows(page, "dialog h2", "The rule was not added");
  await isText("dialog .outcome");
  await page.keyboard.press("Escape");
  await page.keyboard.press("r");
  await isText(".runs .row");
});
