import assert from "node:assert/strict";
import { inBrowser, report, serve, shows } from "./harness.mjs";
import { run, write } from "./project.mjs";

const names = "saved backed-up first mode same copied dir/kept dir/edited dir/gone".split(" ");
write(Object.fromEntries(names.map((name) => [name, `${name}\n`.repeat(9)])));
run(
  `echo new > saved.tmp; mv saved.tmp saved
  mv backed-up backed-up~; echo new2 > backed-up; rm backed-up~
  mv first second; mv second third
  echo more >> dir/edited; mv dir moved; rm moved/gone
  mkdir -p draft/sub; echo page > draft/sub/page; mv draft final
  echo x > scratch; rm scratch; chmod +x mode; : >> same; cp copied copy; rm copied
  mkdir /tmp/a; echo x > /tmp/a/f; mv /tmp/a /tmp/b`,
  "--log",
  "../events",
);

await inBrowser(async (page) => {
  await page.setViewportSize({ width: 1280, height: 1200 });
  /** Each path in the Files view that has a change, with that change and its old name. */
  async function changesInFiles() {
    const rows = await page
      .locator(".files .row")
      .evaluateAll((rows) => rows.map((row) => [...row.children].map((cell) => cell.textContent)));
    const listed = rows.filter(([, status]) => status);
    return listed
      .map(([path, status, remark]) =>
        `${status} ${path} ${remark.match(/^from \S+/) ?? ""}`.trim(),
      )
      .sort();
  }
  await page.goto((await serve()).link);
  await shows(page, ".tile.file", "Files changed 9 in 1 step");
  await page.locator(".tile.file").click();
  const recorded = [
    "modified backed-up",
    "renamed copy from copied",
    "deleted dir/gone",
    "added final/sub/page",
    "modified mode",
    "renamed moved/edited from dir/edited",
    "renamed moved/kept from dir/kept",
    "modified saved",
    "renamed third from first",
  ];
  await shows(page, ".changed .row", ...recorded.map(() => /./));
  const inChanges = await page.locator(".changed .row").evaluateAll((rows) =>
    rows.map(({ children: [mark, name] }) => {
      const [path, from] = name.title.split(" → ").reverse();
      return `${mark.title} ${path}${from ? ` from ${from}` : ""}`;
    }),
  );
  assert.deepEqual(inChanges, recorded);
  await page.keyboard.press("5");
  await page.locator(".files .row").first().waitFor();
  assert.deepEqual(
    await changesInFiles(),
    [...recorded, "added /tmp/b/f", "temporary scratch"].sort(),
  );
  await page.getByRole("option", { name: /^saved/ }).click();
  await shows(page, ".row .event", /^create saved.tmp$/, /^rename saved from saved.tmp$/);
  await page.goBack();
  await page.getByRole("option", { name: /^moved\/kept/ }).click();
  await shows(page, ".diff h3", "dir/kept → moved/kept");

  // A log has no contents and no modes, and does not say what a directory held.
  await page.goto(`${report("../events")}#view=files`);
  await page.locator(".files .row").first().waitFor();
  assert.deepEqual(
    await changesInFiles(),
    [
      "modified backed-up",
      "deleted copied",
      "added copy",
      "deleted dir/gone",
      "added final/sub/page",
      "renamed moved from dir",
      "renamed moved/edited from dir/edited",
      "modified same",
      "written saved",
      "renamed third from first",
      "added /tmp/b/f",
      "temporary scratch",
    ].sort(),
  );
  await page.keyboard.press("1");
  await shows(page, ".tile.file", "Files changed 10 in the workspace");
});
