import assert from "node:assert/strict";
import { inBrowser, serve, shows } from "./harness.mjs";
import { openFile, press, run } from "./project.mjs";

run(`seq 100000 > a-long; head -c 1000000 /dev/zero | tr '\\0' x > a-wide; seq 2000000 > b-huge
  mkdir many; cd many; seq -w 20000 | xargs touch`);

await inBrowser(async (page) => {
  const asked = [];
  page.on("request", (request) => asked.push(new URL(request.url()).pathname));
  const isSmall = async () => assert((await page.locator("*").count()) < 7000);
  await page.goto(`${(await serve()).link}&view=changes`);
  await shows(page, ".changed .headings", "Files 20,003");
  await shows(page, ".parts:first-child", "Part 1 of 100 Next");
  await isSmall();
  assert.equal(asked.filter((path) => path === "/api/diff").length, 1);
  await page.getByRole("link", { name: "Next" }).first().click();
  await shows(page, ".line:first-child", "1001 + 1001");
  await openFile(page, "a-wide");
  await shows(page, ".line .text", /^x{2000} … 998.0 kB more/);
  await openFile(page, "b-huge");
  await shows(page, ".lines", "Too large to compare 14.9 MB");
  await page.keyboard.press("End");
  await shows(page, ".diff h3, .lines", "many/20000", "An empty file");
  await press(page, "Undo run…");
  await shows(page, ".plan h3, .plan .all", "This will delete 20,003 files", "and 19,503 more");
  await isSmall();
});
