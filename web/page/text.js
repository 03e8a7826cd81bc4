// Formats text, numbers and times for display.

/** Control characters, lone surrogates, and characters that are invisible or reorder text. */
const UNSAFE =
  /[\p{Cc}\p{Cs}\u061c\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;
/** @type {Record<string, string>} */
const SHORT_ESCAPES = { "\t": "\\t", "\n": "\\n", "\r": "\\r" };
const NUMBERS = new Intl.NumberFormat("en");

/** Replaces each unsafe character with a visible escape, as `lens::escape` does. @param {string} text */
export const escapeUnsafe = (text) =>
  text.replace(UNSAFE, (c) => SHORT_ESCAPES[c] ?? `\\u{${c.codePointAt(0)?.toString(16)}}`);

/** Joins a command's arguments, quoted so that a shell would read them back. @param {string[]} words */
export const shellWords = (words) =>
  words
    .map((word) => (/^[\w./:=@%+,-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`))
    .join(" ");

/** @param {string} text */
export const shortened = (text, maxLength = 300) =>
  text.length > maxLength ? `${text.slice(0, maxLength)}…` : text;

/** Joins the parts that are not empty. @param {unknown[]} parts */
export const joined = (...parts) => parts.filter(Boolean).join(" · ");

/** @param {number} count */
export const number = (count) => NUMBERS.format(count);

/** @param {number} count @param {string} noun */
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1e3) return `${bytes} B`;
  return bytes < 1e6 ? `${(bytes / 1e3).toFixed(1)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.round(ms / 1000);
  if (ms < 1000) return `${ms} ms`;
  if (seconds < 60) return `${Number((ms / 1000).toFixed(1))} s`;
  const minutes = Math.floor(seconds / 60);
  const text =
    minutes < 60
      ? `${minutes} min ${seconds % 60} s`
      : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return text.replace(/ 0 \w+$/, "");
}

/** The local time of day. @param {number} ms */
export const clock = (ms) => new Date(ms).toTimeString().slice(0, 8);

/** @param {number} ms */
export const preciseClock = (ms) => `${clock(ms)}.${String(ms % 1000).padStart(3, "0")}`;

/** @param {number} ms */
export const dayAndClock = (ms) =>
  `${new Date(ms).toLocaleDateString("en-GB", { dateStyle: "medium" })}, ${clock(ms)}`;

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
