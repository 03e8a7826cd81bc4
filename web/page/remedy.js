// What would allow something: a button that does it, or text to copy.

import { button, dismiss, el, h, showDialog, verdict } from "./dom.js";
import { redraw } from "./route.js";
import { ask, messageOf } from "./source.js";
import { shellWords, spell } from "./text.js";

/** @typedef {import("./log.js").Log} Log */

const POLL_POLICY_MS = 1500;

/** The run in view: the rules that its rows offer, and those of them that its policy has. */
let offers = { run: "", rules: new Set(), allowed: /** @type {[string, boolean][]} */ ([]) };

/** Keeps the rows in step with the policy, wherever that is changed. */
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
  const allowed = await ask("allowed", question).catch(() => asked.allowed);
  if (allowed.join("\n") === asked.allowed.join("\n")) return;
  asked.allowed = allowed;
  redraw();
}

/**
 * @param {string} run @param {string} rule
 * @param {boolean} needsOwnRule A name that leads to a private address does, whatever wildcard has it.
 */
function isInPolicy(run, rule, needsOwnRule) {
  if (offers.run !== run) offers = { run, rules: new Set(), allowed: [] };
  if (!offers.rules.size) setTimeout(checkOffers);
  offers.rules.add(rule);
  return offers.allowed.some(([covered, isFull]) => covered === rule && (isFull || !needsOwnRule));
}

/** @param {Log} log @param {import("./log.js").Entry} entry @param {string} place */
export function remedy(log, { event }, place) {
  const key = `${place} ${log.id} ${event.seq}`;
  if ((event.kind === "file" || event.kind === "process") && event.needs) {
    // That command knows which paths exist, and which may hold keys.
    return copyable(key, shellWords(["sandbox", "policy", "suggest", log.id]));
  }
  const rule = event.kind === "network" && event.suggestion;
  if (!rule) return null;
  const { workspace, policy, pinned } = log.start ?? {};
  if (pinned) return el("span.pinned.dim", "The policy is pinned by its hash");
  const usual = workspace && `${workspace}/sandbox.toml`;
  const file = policy ?? usual;
  if (!file) return copyable(key, shellWords([`--allow=${rule}`]), "sandbox run");
  if (!log.state.editable) {
    const flags = [file === usual ? [] : ["--policy", file], rule.startsWith("-") ? ["--"] : []];
    return copyable(key, shellWords(["sandbox", "allow", ...flags.flat(), rule]));
  }
  const attributes = { "data-key": `allow ${key}` };
  if (isInPolicy(log.id, rule, Boolean(event.of))) {
    return h("span.added", { ...attributes, tabindex: -1 }, verdict("Allowed", "Rule added"));
  }
  const order = { run: log.id, seq: event.seq, rule, file };
  const labelled = { ...attributes, "aria-label": `Allow ${rule}` };
  return button("plain.allow", labelled, () => confirmRule(order), "Allow…");
}

/** @param {string} key @param {string} text @param {string} [context] Where it belongs. */
function copyable(key, text, context) {
  const code = el("code", text);
  /** @param {HTMLElement} self */
  const copy = async (self) => {
    try {
      await navigator.clipboard.writeText(spell(text));
      self.textContent = "Copied";
    } catch {
      getSelection()?.selectAllChildren(self.previousSibling ?? self);
      self.textContent = "Press Ctrl-C";
    }
  };
  const copier = button("quiet", { "data-key": `copy ${key}` }, copy, "Copy");
  return el("div.copyable", context && el("span.dim.mono", context), code, copier);
}

/** @param {{run: string, seq: number, rule: string, file: string}} order */
function confirmRule(order) {
  const facts = () =>
    el(
      "dl.order",
      el("dt", "Rule"),
      el("dd.mono.rule", order.rule),
      el("dt", "File"),
      el("dd.mono", order.file),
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
      const messages = await ask("allow", order);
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
