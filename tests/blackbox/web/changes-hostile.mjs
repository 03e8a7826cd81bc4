import assert from "node:assert/strict";
import { copyFileSync, readdirSync } from "node:fs";
import { inBrowser, report, serve, shows } from "./harness.mjs";
import { confirm, openFile, press, read, run, write } from "./project.mjs";

const KEY = "sk-made-up-7Hq2Lx9Vb4Nc8Zr1Tw6Ym3Kd";
const x = `'"><!--<script><img src=x onerror=alert(1)>\x1b\u202e\u200b\u{e0041}`;
const spelled = String.raw`onerror=alert(1)>\u{1b}\u{202e}\u{200b}\u{e0041}`;
write({ ".env": `API_KEY=${KEY}\nPORT=80\n`, x, "sub/.env": `OLD_KEY=${KEY}\nPORT=81\n` });
write({ "../keys.toml": `[filesystem]\nunhide = ["project/.env", "project/sub/.env"]\n` });
run(
  String.raw`x=$(cat x); rm x; echo "$x" > "a$x"; cp "a$x" "b$x
"; printf 'in\377side\n' > "$(printf 'n\376')"; echo other > "$(printf 'n\377')"
  echo DEBUG=1 >> .env; mv sub/.env renamed; echo A=1 >> renamed
  echo "only in $((6 * 7)) files" > plain`,
  "--policy",
  "../keys.toml",
  "--log",
  "../events",
);

await inBrowser(async (page) => {
  const answers = [];
  page.on("requestfinished", (request) =>
    answers.push(request.response().then((response) => response.text().catch(() => ""))),
  );
  async function isText(selector) {
    await page.locator(selector, { hasText: spelled }).first().waitFor();
    assert.deepEqual(
      [await page.locator("img").count(), await page.locator("script").count()],
      [0, 2],
    );
    const all = await page
      .locator("main, dialog")
      .evaluateAll((all) => all.map((part) => part.outerHTML));
    assert.doesNotMatch(all.join("").replace(/>\s+</g, "><"), /[\p{Cc}\p{Cf}]/u);
  }
  await page.goto(`${(await serve()).link}&view=changes&step=1`);
  await shows(page, ".masked", "Keys are masked");
  await shows(page, ".line .text", "API_KEY=masked-1", "PORT=80", "DEBUG=1");
  await openFile(page, "renamed");
  await shows(page, ".line .text", "OLD_KEY=masked-1", "PORT=81", "A=1");
  await isText(".commands");
  await openFile(page, "b'");
  for (const part of [".changed .row", ".diff h3", ".line"]) await isText(part);
  await press(page, "Undo step…");
  await isText(".planned");
  await press(page, "Cancel");

  // Two names that are not UTF-8 look the same, and are still told apart.
  const lookAlikes = page.locator(".changed .row", { hasText: "n\ufffd" });
  await lookAlikes.last().click();
  await shows(page, ".line .text", "other");
  await lookAlikes.first().click();
  await shows(page, ".line .text", String.raw`in\xffside`);
  await press(page, "Undo file…");
  await confirm(page, "Undo", "Undone");
  assert.deepEqual(
    readdirSync(".", "latin1").filter((name) => name[0] === "n"),
    ["n\xff"],
  );
  await openFile(page, ".env");
  await press(page, "Undo file…");
  await confirm(page, "Undo", "Undone");
  assert.equal(read(".env"), `API_KEY=${KEY}\nPORT=80\n`);
  const all = (await Promise.all(answers)).join("\n");
  assert(all.includes("masked-1") && !all.includes(KEY.slice(3)));

  // A report and a foreign log get nothing from the checkpoints.
  await page.goto(`${report("../events")}#view=changes`);
  await shows(page, ".tabs a:last-child, .tabs [aria-current]", "Overview", "Tools");
  await shows(page, "button:has-text('Undo')");
  assert(read("plain").includes("in 42 files") && !read("report.html").includes("in 42 files"));
  copyFileSync("../events", "../foreign");
  await page.goto(`${(await serve("--log", "../foreign")).link}&view=changes`);
  await shows(page, "#view .empty", /^No changes to show this log is not of a run of yours/);

  write({ "../off.toml": "[checkpoints]\nenabled = false\n" });
  run("touch unrecorded", "--policy", "../off.toml");
  await page.goto(`${(await serve()).link}&view=changes`);
  await shows(page, "#view .empty", /has no checkpoints: they were off/);
  await page.getByRole("link", { name: "See the files in its log" }).click();
  await shows(page, ".row", /^unrecorded Added/);
  run("true");
  await page.goto(`${(await serve()).link}&view=changes`);
  await shows(page, "#view .empty strong", "The run has changed nothing");
});
