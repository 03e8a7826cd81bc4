import assert from "node:assert/strict";
import {
  ALLOWED,
  BLOCKED,
  call,
  END,
  inBrowser,
  START,
  serve,
  shows,
  writeLog,
} from "./harness.mjs";

const calls = (length) =>
  Array.from({ length }, (_, n) =>
    call(`h${n % 20_000}.example.com`, { path: `/${n}/`, ...(n % 10 ? ALLOWED : BLOCKED) }),
  );
writeLog("large", [START, ...calls(100_000), END]);

await inBrowser(async (page) => {
  const isSmall = async () => assert((await page.locator("*").count()) < 1500);
  await page.goto((await serve("--log", "large")).link);
  await shows(page, ".title .pill", "Exit 0");
  await shows(page, ".tile strong", "10,000", "90,000", "–", "–", "0");
  await isSmall();
  await page.keyboard.press("2");
  await shows(page, ".count", "100,002 events");
  for (const key of ["End", "k"]) await page.keyboard.press(key);
  await shows(page, ".row[aria-selected=true]", /h19999.example.com\/99999\//);
  await isSmall();
  await page.locator(".list").evaluate((list) => list.scrollTo(0, list.scrollHeight / 2));
  await shows(page, "#timeline-50005", /\/50004\//);
  await page.keyboard.press("3");
  await shows(page, ".count", "20,000 hosts");
  await isSmall();
  await page.getByRole("searchbox").fill("/77770/");
  await shows(page, ".row", "h17770.example.com no rule allows it 1 Blocked");
});
