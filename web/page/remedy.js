// Offers a way to allow a blocked call or file: a button that adds the rule, or a command to copy.

import { button, dismiss, el, h, showDialog, verdict } from "./dom.js";
import { redraw } from "./route.js";
import { callApi } from "./source.js";
import { escapeUnsafe, messageOf, shellWords } from "./text.js";

/** @typedef {import("./log.js").Log} Log */

const POLL_POLICY_MS = 1500;

/** The rules that the current run's rows offer to add, and which of them its policy has already. */
let offers = { run: "", rules: new Set(), allowed: /** @type {[string, boolean][]} */ ([]) };

/** Polls the policy, so that the rows also show a rule that was added elsewhere. */
export async function watchPolicy() {
  for (;;) {
    await checkOffers();
    await new Promise((resolve) => setTimeout(resolve, POLL_POLICY_MS));
  }
}

async function checkOffers() {
  const asked = offers;
  if (!asked.rules.size) return;
  const question = { run: asked.run, rules: [...asked.rules] };
  const allowed = await callApi("allowed", question).catch(() => asked.allowed);
  if (allowed.join("\n") === asked.allowed.join("\n")) return;
  asked.allowed = allowed;
  redraw();
}

/**
 * Whether the policy has this rule, as of the last poll. It also adds the rule to the next poll.
 * @param {string} run @param {string} rule
 * @param {boolean} needsOwnRule True for a name that resolves to a private address. A wildcard is
 *   not enough for such a name.
 */
function isInPolicy(run, rule, needsOwnRule) {
  if (offers.run !== run) offers = { run, rules: new Set(), allowed: [] };
  if (!offers.rules.size) setTimeout(checkOffers);
  offers.rules.add(rule);
  return offers.allowed.some(([covered, isFull]) => covered === rule && (isFull || !needsOwnRule));
}

/** @param {Log} log @param {import("./log.js").Entry} entry @param {string} section */
export function remedy(log, { event }, section) {
  const key = `${section} ${log.id} ${event.seq}`;
  if ((event.kind === "file" || event.kind === "process") && event.needs) {
    // `sandbox policy suggest` knows which paths exist, and which may hold keys.
    return copyable(key, shellWords(["sandbox", "policy", "suggest", log.id]));
  }
  const rule = event.kind === "network" && event.suggestion;
  if (!rule) return null;
  const { workspace, policy, pinned } = log.start ?? {};
  if (pinned) return el("span.pinned.dim", "The policy is pinned by its hash");
  const defaultFile = workspace && `${workspace}/sandbox.toml`;
  const file = policy ?? defaultFile;
  if (!file) return copyable(key, shellWords([`--allow=${rule}`]), "sandbox run");
  if (!log.state.editable) {
    const flags = [
      file === defaultFile ? [] : ["--policy", file],
      rule.startsWith("-") ? ["--"] : [],
    ];
    return copyable(key, shellWords(["sandbox", "allow", ...flags.flat(), rule]));
  }
  const attributes = { "data-key": `allow ${key}` };
  if (isInPolicy(log.id, rule, Boolean(event.of))) {
    return h("span.added", { ...attributes, tabindex: -1 }, verdict("Allowed", "Rule added"));
  }
  const request = { run: log.id, seq: event.seq, rule, file };
  const labelled = { ...attributes, "aria-label": `Allow ${rule}` };
  return button("plain.allow", labelled, () => confirmRule(request), "Allow…");
}

/** @param {string} key @param {string} text @param {string} [context] The command that the text is a flag of. */
function copyable(key, text, context) {
  const code = el("code", text);
  /** @param {HTMLElement} self */
  const copy = async (self) => {
    try {
      await navigator.clipboard.writeText(escapeUnsafe(text));
      self.textContent = "Copied";
    } catch {
      getSelection()?.selectAllChildren(self.previousSibling ?? self);
      self.textContent = "Press Ctrl-C";
    }
  };
  const copier = button("quiet", { "data-key": `copy ${key}` }, copy, "Copy");
  return el("div.copyable", context && el("span.dim.mono", context), code, copier);
}

/** @param {{run: string, seq: number, rule: string, file: string}} request */
function confirmRule(request) {
  const facts = () =>
    el(
      "dl.order",
      el("dt", "Rule"),
      el("dd.mono.rule", request.rule),
      el("dt", "File"),
      el("dd.mono", request.file),
    );
  /** @param {string} title @param {string} tone @param {string[]} messages */
  const conclude = (title, tone, messages) => {
    const lines = messages.flatMap((text) => text.split("\n")).map((line) => el("p", line));
    const outcome = h(`div.outcome.${tone}`, { role: "alert" }, ...lines);
    showDialog(title, facts(), outcome, el("footer", dismiss("Close")));
  };
  /** @param {HTMLElement} self @param {MouseEvent} click */
  const send = async (self, click) => {
    // The second half of a double click on Allow can land here, and is no consent.
    if (click.detail > 1) return;
    self.toggleAttribute("disabled", true);
    try {
      const messages = await callApi("allow", request);
      await checkOffers();
      conclude("The rule is in the policy", "good", messages);
    } catch (error) {
      conclude("The rule was not added", "bad", [messageOf(error)]);
    }
  };
  const warning =
    "The agent chose this host, so read its name with care. The agent will be able to send it " +
    "anything that it can read, in running sandboxes and in later ones.";
  const agree = button("primary", { "data-key": "confirm" }, send, "Add the rule");
  showDialog("Allow this?", facts(), el("p.dim", warning), el("footer", dismiss("Cancel"), agree));
}
