// What the scripts share: a browser that is watched, a server, and logs that are written by hand.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { chromium } from "playwright-core";

const TIMEOUT_MS = 60_000;

export const sandbox = (...words) => execFileSync("sandbox", words, { stdio: "pipe" }).toString();

export async function serve(...flags) {
  const server = spawn("sandbox", ["lens", "--web", ...flags], {
    stdio: ["ignore", "pipe", "pipe"],
  });
  process.on("exit", () => server.kill());
  const [link] = await once(server.stdout, "data");
  return { server, link: link.toString().trim() };
}

/** Writes the report of a log, and returns its address. */
export function report(log) {
  sandbox("lens", "--log", log, "--html", "report.html");
  return `file://${process.cwd()}/report.html`;
}

/** Fails on any error in the page, any breach of its policy, and any request but to its server. */
export async function inBrowser(test) {
  const browser = await chromium.launch({ executablePath: "/usr/bin/chromium" });
  const page = await browser.newPage({ permissions: ["clipboard-read", "clipboard-write"] });
  page.setDefaultTimeout(TIMEOUT_MS);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on(
    "console",
    (said) => /^(Failed to load|\[DOM\] Password)/.test(said.text()) || faults.push(said.text()),
  );
  page.on("request", (request) => {
    const isOwn =
      page.url().startsWith("http:") && request.url().startsWith(new URL("/api/", page.url()));
    if (!isOwn && !request.isNavigationRequest()) faults.push(request.url());
  });
  try {
    await test(page);
  } finally {
    await browser.close();
    assert.deepEqual(faults, []);
  }
  console.log("passed");
  process.exit();
}

/** Waits until the elements have these texts, with white space as one space. */
export async function shows(page, selector, ...wanted) {
  for (const end = Date.now() + TIMEOUT_MS; ; await setTimeout(25)) {
    const texts = (await page.locator(selector).allInnerTexts()).map((text) =>
      text.replace(/\s+/g, " ").trim(),
    );
    const fits = (pattern, index) =>
      pattern instanceof RegExp ? pattern.test(texts[index]) : pattern === texts[index];
    if (texts.length === wanted.length && wanted.every(fits)) return;
    if (Date.now() > end) assert.deepEqual(texts, wanted);
  }
}

/** Numbers the events from 1, ten milliseconds apart. */
export function writeLog(file, events) {
  const line = (event, index) => {
    const time = new Date(1767607200000 + 10 * index);
    return `${JSON.stringify({ v: 1, seq: index + 1, time, run: "k3f9x2", ...event })}\n`;
  };
  writeFileSync(file, events.map(line).join(""));
}

export const START = { kind: "run", phase: "start", command: ["agent"], workspace: "/w" };
export const END = { kind: "run", phase: "end", exit: 0 };
export const ALLOWED = { action: "Allowed", rule: "a rule" };
export const BLOCKED = { action: "Blocked", reason: "no rule allows it" };

export function call(host, fields) {
  return {
    kind: "network",
    protocol: "https",
    host,
    port: 443,
    method: "GET",
    path: "/",
    ...fields,
  };
}
