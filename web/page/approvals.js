// Shows the approval questions that wait for the user, one at a time, above the rest of the page.

import { button, byId, el, h, icon, patch } from "./dom.js";
import { linkTo } from "./route.js";
import { callApi } from "./source.js";
import { duration, messageOf, shellWords, shortened } from "./text.js";

/**
 * @typedef {{kind: "host", rule: string}
 *   | {kind: "tool", server: string, tool: string, arguments: string, outline: string | null}
 *   | {kind: "secret", names: string[], scope: string, link: string}} Permission
 * @typedef {object} Context
 * @property {string} id
 * @property {string} run
 * @property {string[]} command
 * @property {string | null} workspace
 * @property {{path: string} | null} policy
 * @property {number} left Seconds until the question expires.
 * @property {number} count How often it has been asked.
 * @property {string | null} claim The agent's reason, which nobody has verified.
 * @property {string[]} calls The held calls that Allow once would send, with repeats.
 * @property {string | null} process
 * @property {string[]} warnings
 * @typedef {Permission & Context} Question
 */

const POLL_QUESTIONS_MS = 600;
/**
 * How long the Allow buttons stay disabled after the question changes. Without this delay, an agent
 * could replace the question just as the user clicks.
 */
const ARMING_MS = 900;

/** @type {Question[]} */
let questions = [];
let isConnected = true;
let inView = { id: "", calls: 0, isArmed: false };
/** The result of the last answer. @type {{tone: string, lines: string[]} | undefined} */
let lastOutcome;

export async function watchQuestions() {
  for (;;) {
    const latest = await callApi("approvals").catch(() => null);
    isConnected = latest !== null;
    questions = latest ?? questions;
    drawQuestions();
    await new Promise((resolve) => setTimeout(resolve, POLL_QUESTIONS_MS));
  }
}

/** @param {number} step 1 moves on to the next question. */
function drawQuestions(step = 0) {
  const before = questions.findIndex(({ id }) => id === inView.id);
  const index = (Math.max(before, 0) + step) % questions.length;
  const question = questions[index];
  const [id, calls] = [question?.id ?? "", question?.calls.length ?? 0];
  if (id !== inView.id || calls !== inView.calls) {
    inView = { id, calls, isArmed: false };
    if (question) armLater(inView);
  }
  const count = questions.length ? `(${questions.length}) ` : "";
  document.title = count + document.title.replace(/^\(\d+\) /, "");
  // These lines go below the question, so that no button moves when they appear.
  const lines = [!isConnected && disconnectedLine(), outcomeLine()];
  patch(byId("questions"), question && questionCard(question, index), ...lines);
}

/** @param {{isArmed: boolean}} view */
function armLater(view) {
  setTimeout(() => {
    view.isArmed = true;
    drawQuestions();
  }, ARMING_MS);
}

/** @param {Question} question @param {number} index */
function questionCard(question, index) {
  const { id, run, command, workspace, count, left } = question;
  const next = () => drawQuestions(1);
  const header = el(
    "header",
    el("span.pill.asks", "Waiting for you"),
    h("a.mono", { href: linkTo("overview", { run }) }, shortened(shellWords(command), 80)),
    workspace && el("bdi.mono.dim", workspace),
    el("span.times", count > 1 && `asked ${count} times · `, `${duration(left * 1000)} left`),
    questions.length > 1 &&
      button("plain", { "data-key": "next" }, next, `${index + 1} of ${questions.length} · Next`),
  );
  const halves = el("div.halves", enforced(question), claimed(question));
  const label = `Question ${id}`;
  return h("article.card", { "aria-label": label }, header, halves, answers(question));
}

/** The facts that sandbox enforces. @param {Question} question */
function enforced(question) {
  /** @type {import("./dom.js").Child[]} */
  let permission;
  if (question.kind === "host") permission = ["Reach ", el("code", question.rule)];
  else if (question.kind === "secret") permission = ["Use ", el("code", question.names.join(", "))];
  else permission = ["Call ", el("code", question.tool), " of ", el("code", question.server)];
  return el(
    "section.enforced",
    el("h3", "What you would allow"),
    el("h2", ...permission),
    question.kind === "secret" && el("p.scope", "For ", el("code", question.scope)),
    question.calls.length > 0 && waitingCalls(question.calls),
    ...(question.kind === "tool" ? toolArguments(question) : []),
    ...question.warnings.map((text) => el("p.notice", icon("warning"), text)),
  );
}

/** @param {string[]} calls */
function waitingCalls(calls) {
  const row = (/** @type {string} */ call) => {
    const times = calls.filter((other) => other === call).length;
    return el("li", el("code", call), times > 1 && ` (${times} times)`);
  };
  const rows = [...new Set(calls)].map(row);
  return el(
    "div.calls",
    el("p.dim", "Allow once sends these calls, and no others:"),
    el("ul", ...rows),
  );
}

/**
 * Shows every argument above the buttons, so that none is approved unseen. If some are long, the
 * outline shortens them, and a box that scrolls has them in full.
 * @param {{arguments: string, outline: string | null}} tool
 */
function toolArguments({ arguments: whole, outline }) {
  const lines = (/** @type {string} */ text) => text.split("\n").map((line) => el("div", line));
  const fields = h("pre", { "aria-label": "Arguments" }, ...lines(outline ?? whole));
  if (!outline) return [fields];
  const inFull = { tabindex: 0, "aria-label": "Arguments in full" };
  return [
    fields,
    el("p.dim", "With the long texts in full:"),
    h("pre.whole", inFull, ...lines(whole)),
  ];
}

/** What the agent has said about itself. @param {Question} question */
function claimed({ claim, process }) {
  const rows = Object.entries({ Reason: claim, Program: process });
  const cells = rows.flatMap(([name, text]) => (text ? [el("dt", name), el("dd", text)] : []));
  const title = el("h3", "What the agent says, unverified");
  return cells.length > 0 && el("section.claimed", title, el("dl", ...cells));
}

/** @param {Question} question */
function answers(question) {
  /** @param {string} answer @param {string} classes @param {string} label */
  const choice = (answer, classes, label) => {
    const disabled = (!isConnected || (answer !== "deny" && !inView.isArmed)) && "";
    const attributes = {
      "data-key":
        answer === "once" ? `once ${question.id} ${question.count}` : `${answer} ${question.id}`,
      disabled,
    };
    return button(classes, attributes, (_, click) => giveAnswer(question, answer, click), label);
  };
  const deny = choice("deny", "plain", "Deny");
  if (question.kind === "secret") {
    const link = { href: question.link, target: "_blank", rel: "noreferrer" };
    const hint = el("p.dim", "A key is given on a page of its own.");
    return el("footer", hint, deny, h("a.primary", link, "Open its page"));
  }
  const always = question.kind === "tool" ? "Always allows any arguments, and" : "Always";
  const hint = question.policy
    ? [`${always} adds it to `, el("bdi.mono", question.policy.path)]
    : [`${always} lasts until the run ends.`];
  const allow = [
    choice("always", "plain", "Always allow"),
    choice("once", "primary", "Allow once"),
  ];
  return el("footer", el("p.dim", ...hint), deny, ...allow);
}

/** @param {Question} question @param {string} answer @param {MouseEvent} click */
async function giveAnswer({ id, count }, answer, click) {
  // The second click of a double click is no consent.
  if (click.detail > 1) return;
  try {
    const lines = await callApi("approve", { id, answer, seen: count });
    lastOutcome = { tone: answer === "deny" ? "denied" : "good", lines };
    questions = questions.filter((question) => question.id !== id);
  } catch (error) {
    lastOutcome = { tone: "bad", lines: [messageOf(error)] };
  }
  drawQuestions();
}

function disconnectedLine() {
  const text = questions.length
    ? "Disconnected: this question may still wait. To answer it, run: "
    : "Disconnected: new questions will not show here. To list them, run: ";
  return h("div.answered.bad", { role: "alert" }, el("p", text, el("code", "sandbox approve")));
}

function outcomeLine() {
  if (!lastOutcome) return null;
  const close = () => {
    lastOutcome = undefined;
    drawQuestions();
  };
  const lines = lastOutcome.lines.flatMap((text) => text.split("\n"));
  return h(
    `div.answered.${lastOutcome.tone}`,
    { role: "status" },
    el("div", ...lines.map((line) => el("p", line))),
    button("quiet", { "data-key": "answered", "aria-label": "Close" }, close, icon("close")),
  );
}
