import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { inBrowser, serve, shows } from "./harness.mjs";
import { numbered, openFile, PAUSE, write } from "./project.mjs";

write({ "a.txt": numbered(30), "old/b.txt": "b\n", gone: "bye\n", tool: "true\n", mine: "1\n" });
const AGENT = `until [ -e go1 ]; do sleep 0.1; done
  sed -i -e 's/^line 5$/five/' -e '25d' a.txt; mv old new
  ${PAUSE}; until [ -e go2 ]; do sleep 0.1; done
  rm gone; chmod +x tool; ln -s a.txt link; printf 'a\\0b' > blob; printf '\\tx\\r\\ny' > ends
  git init -q; mkdir -p node_modules/x; touch node_modules/.package-lock.json`;

await inBrowser(async (page) => {
  await page.goto((await serve()).link);
  spawn("sandbox", ["run", "--", "sh", "-c", AGENT], { stdio: "ignore" });
  await page.getByRole("option", { name: "Running" }).click();
  await page.getByRole("link", { name: "changes", exact: true }).click();
  await shows(page, "#view .empty", "No changes are recorded The run is still going.");
  write({ go1: "" });
  await shows(page, ".changed .row", "M a.txt", "R new/ b.txt");
  await openFile(page, "b.txt");
  write({ mine: "2\n", go2: "" });
  await shows(page, ".title .pill", "Exit 0");
  await shows(
    page,
    ".steps .row",
    "Whole run 3A 2M 1D 1R 2 steps",
    /^Step 1 \d\d:\d\d:\d\d 1M 1R sed -i .*mv old new/,
    /^Step 2 \d\d:\d\d:\d\d 3A 1M 1D rm gone/,
  );
  await shows(page, ".diff header", "old/b.txt → new/b.txt Renamed 100% the same Undo file…");
  await shows(page, ".scope dt", "Git's data", "Changed from outside", "Left out");
  await shows(page, ".scope dd", /HEAD/, /go2, mine$/, "node_modules (made; it can be rebuilt)");

  await openFile(page, "a.txt");
  await shows(page, ".diff .counts", "+1 −2");
  await shows(page, ".line.del", "5 − line 5", "25 − line 25");
  await shows(page, ".line.ins", "5 + five");
  await shows(page, ".gap", "1 unchanged line", "13 unchanged lines");
  await shows(page, ".line:last-child", "28 27 line 28");
  await openFile(page, "blob");
  await shows(page, ".lines", "A binary file 3 B");
  await openFile(page, "tool");
  await shows(page, ".about", "Modified mode 644 → 755");
  await openFile(page, "link");
  await shows(page, ".about, .line", "Added +1 symbolic link", "1 + a.txt");
  await openFile(page, "ends");
  await shows(page, ".gap", "No line break at the end");
  assert.deepEqual(await page.locator(".line .text").allTextContents(), ["\tx\\r", "y"]);

  // The step and the file are in the route.
  await page.getByRole("option", { name: "Step 2" }).click();
  await shows(page, ".changed .row", "A blob", "A ends", "D gone", "A link", "M tool");
  await page.locator(".commands li", { hasText: /^ln -s a.txt link$/ }).waitFor();
  await openFile(page, "gone");
  await page.reload();
  await shows(page, ".scope h2, .line", "Step 2", "1 − bye");
  await page.goBack();
  await shows(page, ".diff h3", "blob");
  await page.goBack();
  await shows(page, ".scope h2, .diff h3", "Whole run", "ends");

  for (const key of "18]") await page.keyboard.press(key);
  await shows(page, ".scope h2, .diff h3", "Step 1", "a.txt");
  await page.locator(".changed .list").focus();
  await page.keyboard.press("j");
  await shows(page, ".changed [aria-selected=true], .diff h3", /b.txt/, /b.txt/);
  await page.keyboard.press("u");
  await shows(page, "dialog[open]:has(.plan) h2", "Undo step 1?");
  await page.getByRole("button", { name: "Cancel" }).click();
  await page.getByRole("option", { name: "Whole run" }).click();
  await page.keyboard.press("u");
  await shows(page, ".remarks li:first-child", /changed from outside during the run: .*mine$/);
  await page.getByRole("button", { name: "Include outside changes…" }).click();
  await shows(page, ".planned li:has-text('mine')", "Revert mine");
  for (const key of ["Escape", "]", "[", "/", ..."added !blob"]) await page.keyboard.press(key);
  await shows(page, ".changed .row", "A ends", "A link");
  await page.goto(`${page.url()}&step=9`);
  await shows(page, ".no-diff strong", "The run has no such step");

  await page.keyboard.press("Escape");
  await page.getByRole("link", { name: "See the whole run" }).click();
  await page.setViewportSize({ width: 360, height: 700 });
  await shows(page, ".line.ins", "5 + five");
  assert.equal(await page.locator("main").evaluate((main) => main.scrollWidth), 360);
});
