import { END, inBrowser, report, START, shows, writeLog } from "./harness.mjs";

const review = [{ path: "/w/.envrc", reason: "direnv runs it" }];
writeLog("flood", [START, ...Array(200_499).fill({ kind: "later" }), { ...END, review }]);

await inBrowser(async (page) => {
  await page.goto(report("flood"));
  await shows(page, ".notice", /500 later events are left out/);
  await shows(page, ".review li", /.envrc/);
});
