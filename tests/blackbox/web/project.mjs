// What the scripts about changes share: a project's files, runs that change them, and the view's parts.

import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { sandbox, shows } from "./harness.mjs";

/** A pause that ends a step. */
export const PAUSE = "sleep 2";

export const read = (path) => readFileSync(path, "utf8");

export function write(files) {
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, content);
  }
}

export const run = (script, ...flags) => sandbox("run", ...flags, "--", "sh", "-ec", script);

/** The lines `line 1` to `line COUNT`. */
export const numbered = (count) =>
  Array.from({ length: count }, (_, index) => `line ${index + 1}\n`).join("");

export const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

export const openFile = (page, hasText) => page.locator(".changed .row", { hasText }).click();

/** Presses the dialog's button, waits for the outcome, and closes the dialog. */
export async function confirm(page, name, outcome) {
  await press(page, name);
  await shows(page, "dialog[open]:has(.outcome) h2", outcome);
  await press(page, "Close");
}
