// The questions that wait for the person, one at a time, above whatever else the page shows.

import { button, byId, el, h, icon, patch } from "./dom.js";
import { linkTo } from "./route.js";
import { ask, messageOf } from "./source.js";
import { duration, shellWords, shortened } from "./text.js";

/**
 * @typedef {{kind: "host", rule: string}
 *   | {kind: "tool", server: string, tool: string, arguments: string}
 *   | {kind: "secret", names: string[], scope: string, link: string}} Wish
 * @typedef {object} Circumstances
 * @property {string} id
 * @property {string} run
 * @property {string[]} command
 * @property {string | null} workspace
 * @property {{path: string} | null} policy
 * @property {number} left In seconds.
 * @property {number} count
 * @property {string | null} claim
 * @property {string | null} call
 * @property {string | null} process
 * @property {string[]} warnings
 * @typedef {Wish & Circumstances} Question
 */

const POLL_QUESTIONS_MS = 600;
/** An agent can swap one question for another just as the person clicks. */
const ARMING_MS = 900;

/** @type {Question[]} */
let questions = [];
let inView = { id: "", isArmed: false };
/** What the last answer led to. @type {{tone: string, lines: string[]} | undefined} */
let lastOutcome;

export async function watchQuestions() {
  for (;;) {
    // The page has another place where it says that the server is gone.
    questions = await ask("approvals").catch(() => []);
    drawQuestions();
    await new Promise((resolve) => setTimeout(resolve, POLL_QUESTIONS_MS));
  }
}

/** @param {number} step */
function drawQuestions(step = 0) {
  const before = questions.findIndex(({ id }) => id === inView.id);
  const index = (Math.max(before, 0) + step) % questions.length;
  const question = questions[index];
  if ((question?.id ?? "") !== inView.id) {
    inView = { id: question?.id ?? "", isArmed: false };
    if (question) armLater(inView);
  }
  const count = questions.length ? `(${questions.length}) ` : "";
  document.title = count + document.title.replace(/^\(\d+\) /, "");
  // The outcome comes last, so that it moves no button.
  patch(byId("questions"), question && questionCard(question, index), outcomeLine());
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

/** @param {Question} question */
function enforced(question) {
  /** @type {import("./dom.js").Child[]} */
  let wish;
  if (question.kind === "host") wish = ["Reach ", el("code", question.rule)];
  else if (question.kind === "secret") wish = ["Use ", el("code", question.names.join(", "))];
  else wish = ["Call ", el("code", question.tool), " of ", el("code", question.server)];
  const lines = question.kind === "tool" ? question.arguments.split("\n") : [];
  const size = lines.length > 8 && el("p.dim", `${lines.length} lines: scroll to read them all.`);
  return el(
    "section.enforced",
    el("h3", "What you would allow"),
    el("h2", ...wish),
    question.kind === "secret" && el("p.scope", "For ", el("code", question.scope)),
    lines.length > 0 &&
      h("pre", { tabindex: 0, "aria-label": "Arguments" }, ...lines.map((it) => el("div", it))),
    size,
    ...question.warnings.map((text) => el("p.notice", icon("warning"), text)),
  );
}

/** @param {Question} question */
function claimed({ claim, call, process }) {
  const rows = Object.entries({ Reason: claim, "First call": call, Program: process });
  const cells = rows.flatMap(([name, text]) => (text ? [el("dt", name), el("dd", text)] : []));
  const title = el("h3", "What the agent says, unverified");
  return cells.length > 0 && el("section.claimed", title, el("dl", ...cells));
}

/** @param {Question} question */
function answers(question) {
  /** @param {string} word @param {string} classes @param {string} label */
  const choice = (word, classes, label) => {
    const disabled = word !== "deny" && !inView.isArmed && "";
    const attributes = { "data-key": `${word} ${question.id}`, disabled };
    return button(classes, attributes, (_, click) => giveAnswer(question, word, click), label);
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
async function giveAnswer({ id }, answer, click) {
  if (click.detail > 1) return;
  try {
    const lines = await ask("approve", { id, answer });
    lastOutcome = { tone: answer === "deny" ? "denied" : "good", lines };
    questions = questions.filter((question) => question.id !== id);
  } catch (error) {
    lastOutcome = { tone: "bad", lines: [messageOf(error)] };
  }
  drawQuestions();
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
