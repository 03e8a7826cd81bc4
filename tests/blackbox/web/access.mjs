import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { inBrowser, sandbox, serve, shows } from "./harness.mjs";

sandbox(
  "run",
  "--allow",
  "api.example.com",
  "--",
  "curl",
  "-s",
  "http://api.example.com/a",
  "http://one.example.org",
  "http://two.example.org",
);

/** The luminance of a colour of an element, as WCAG defines it. */
function luminance(element, property) {
  const [r, g, b] = getComputedStyle(element)
    [property].match(/\d+/g)
    .map((c) => ((c / 255 + 0.055) / 1.055) ** 2.4);
  return 0.2126 * r + 0.7152 * g + 0.0722 * b;
}

await inBrowser(async (page) => {
  const press = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  await page.goto((await serve()).link);
  await shows(page, ".title .pill", "Exit 0");
  await press("?");
  await shows(page, "dialog[open] h2", "Keys");
  await press("Escape", "/", ..."example.org", "Enter", "b");
  await shows(page, ".row[aria-selected=true]", /Blocked GET one.example.org/);
  await press("Enter");
  await shows(page, "#detail:focus .why p", "no rule allows it");
  await press("Escape", "j", "Enter", "a");
  await shows(page, "dialog[open] .rule", "two.example.org");
  await press("Tab", "Enter");
  await shows(page, "dialog h2", "The rule is in the policy");
  assert.match(readFileSync("sandbox.toml", "utf8"), /\["two.example.org"\]/);
  await press("Escape", "3", "Home", "Enter");
  await shows(page, ".chip", "host api.example.com");
  await press("r");
  await shows(page, ".runs .row", /curl/);
  await press("Enter");
  await page.locator(".bars a[tabindex='0']").focus();
  await press("ArrowRight");
  assert.equal(await page.locator(".bars a[tabindex='-1']:focus").count(), 1);
  await press("Enter");
  await shows(page, ".chip", /^from \d/);
  await press("1");

  const light = (selector, property) =>
    page.locator(selector).first().evaluate(luminance, property);
  for (const colorScheme of ["light", "dark"]) {
    await page.emulateMedia({ colorScheme });
    const ground = await light(".card", "backgroundColor");
    assert.equal(ground > 0.5, colorScheme === "light");
    for (const text of ["h2", ".dim", ".verdict.allowed", ".verdict.blocked"]) {
      const ratio = ((await light(text, "color")) + 0.05) / (ground + 0.05);
      assert(Math.max(ratio, 1 / ratio) >= 4.5, `${text} is too faint in ${colorScheme}`);
    }
  }
  await press("t");
  await page.reload();
  assert((await light(".card", "backgroundColor")) > 0.5);

  await page.setViewportSize({ width: 360, height: 700 });
  for (const key of "12345678r") {
    await press(key);
    assert.equal(
      await page.evaluate(() =>
        Math.max(document.body.scrollWidth, document.querySelector("main").scrollWidth),
      ),
      360,
    );
  }
});
