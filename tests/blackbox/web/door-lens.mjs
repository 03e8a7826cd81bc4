import { inBrowser, serve, shows } from "./harness.mjs";

await inBrowser(async (page) => {
  await page.goto((await serve()).link);
  await page.getByRole("link", { name: "Tools" }).click();
  await page.locator(".row").click();
  await shows(
    page,
    ".row",
    /Allowed.*select \* from data.*3 rows/,
    /Blocked.*ssn is among hide_columns/,
  );
  await page.locator(".row").first().click();
  await shows(page, "#detail dl", /Objects data\/people.csv Read \d+ B Rows 3 Returned \d+ B/);
});
