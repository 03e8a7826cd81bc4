import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { inBrowser, sandbox, serve, shows } from "./harness.mjs";
import { confirm, numbered, openFile, PAUSE, press, read, run, write } from "./project.mjs";

const FILES = ["a", "b", "gone", "made", "old/c", "new/c"];
const contents = () => FILES.map((path) => existsSync(path) && read(path));
write({ a: numbered(20), b: "b\n", gone: "bye\n", "old/c": "c\n" });
const before = contents();
run(`sed -i 's/^line 1$/one/' a; mv old new; ${PAUSE}; echo agent > b; rm gone; echo x > made`);
const after = contents();

await inBrowser(async (page) => {
  const { server, link } = await serve();
  let said = "";
  server.stderr.on("data", (text) => {
    said += text;
  });
  const hears = async (words) => {
    while (!words.test(said)) await once(server.stderr, "data");
  };
  const redo = async () => {
    await press(page, "Redo…");
    await confirm(page, "Redo", "Redone");
    await shows(page, ".undone");
  };
  await page.goto(`${link}&view=changes`);
  await press(page, "Undo run…");
  const plan = ["Revert a", "Revert b", "Restore gone", "Delete made", "Rename new/c → old/c"];
  await shows(page, ".planned li", ...plan);
  // The focus starts on Cancel.
  await page.keyboard.press("Enter");
  await shows(page, "dialog[open]");
  assert.deepEqual(contents(), after);
  await press(page, "Undo run…");
  await confirm(page, "Undo", "Undone");
  assert.deepEqual(contents(), before);
  await hears(/undid run \w+ in \/mnt\/home\/project: 5 files changed/);
  await page.reload();
  await shows(page, ".undone", /^This run has been undone.* Redo…$/);
  await press(page, "Undo run…");
  await shows(page, "dialog h2, dialog button", "Nothing to undo", "Close");
  await press(page, "Close");
  await redo();
  assert.deepEqual(contents(), after);
  await hears(/took back the undo of run/);

  await openFile(page, "new/");
  await press(page, "Undo file…");
  await confirm(page, "Undo", "Undone");
  assert.deepEqual(contents(), [...after.slice(0, 4), "c\n", false]);
  await shows(page, ".undone", /^Part of this run/);
  await redo();
  await page.getByRole("option", { name: "Step 2" }).click();
  await press(page, "Undo step…");
  await confirm(page, "Undo", "Undone");
  assert.deepEqual(contents(), [after[0], ...before.slice(1, 4), false, "c\n"]);
  await redo();

  // The user edits two files while the plan is on the screen.
  await page.getByRole("option", { name: "Whole run" }).click();
  await press(page, "Undo run…");
  await shows(page, ".planned li", ...plan);
  write({ a: `${read("a")}mine\n`, b: "mine\n" });
  const edited = contents();
  await press(page, "Undo");
  await shows(page, "dialog .outcome.bad", /have changed since this list was made/);
  assert.deepEqual(contents(), edited);
  await press(page, "Show the new plan");
  await shows(
    page,
    ".planned li",
    "Revert a merged, so the other edits in it stay",
    ...plan.slice(2),
  );
  await shows(page, ".conflicts li", "b it has been edited since");
  await confirm(page, "Undo", "Partly undone");
  assert.deepEqual(contents(), [`${before[0]}mine\n`, "mine\n", ...before.slice(2)]);
  await redo();
  await press(page, "Undo run…");
  await press(page, "Overwrite my edits…");
  await shows(page, "dialog .notice", "This overwrites your edits in 2 files.");
  await confirm(page, "Undo and overwrite", "Undone");
  assert.deepEqual(contents(), before);

  // Redo never takes back the undo of another run.
  run("echo later > later");
  sandbox("undo", "--yes");
  await press(page, "Redo…");
  await shows(page, "dialog .outcome.bad", /was not of this run/);
  assert(!existsSync("later"));

  run("echo copied > b", "--copy", "trial");
  await page.goto(`${(await serve()).link}&view=changes`);
  await shows(page, ".notice", /private copy trial.* sandbox apply trial$/);
  await shows(page, ".line.ins", "1 + copied");
  await press(page, "Undo run…");
  await shows(page, ".remarks li:first-child", /private copy trial, and not your workspace/);
  await confirm(page, "Undo", "Undone");
  assert.equal(sandbox("diff", "--copy", "trial"), "");
  assert.deepEqual(contents(), before);
});
