// The form on which the user enters keys, for `collect_secret`, and for `sandbox secret set --web`.

import { call, disconnect, openSession } from "./collect-api.js";
import { checkbox, input, keyField, remark, rowList } from "./collect-parts.js";
import { button, byId, dismiss, el, h, icon, patch, showDialog } from "./dom.js";
import { messageOf, shortened } from "./text.js";

/** @typedef {import("./collect-api.js").Form} Form */
/** @typedef {import("./collect-api.js").Ending} Ending */
/** @typedef {ReturnType<typeof makeFields>} Fields */

/** How long typing must pause before the server checks the draft. */
const CHECK_DELAY_MS = 120;
const TIME_LIMITS = {
  "15m": "15 minutes",
  "1h": "1 hour",
  "8h": "8 hours",
  "1d": "1 day",
  "7d": "7 days",
  "30d": "30 days",
};
const TITLES = {
  saved: "Saved",
  declined: "Declined",
  closed: "This request is closed",
  failed: "It could not be saved",
  gone: "Nothing is asked for here",
};

let hasEnded = false;

/** A paragraph for one of the server's notes. A command at its end is shown as code. @param {string} text */
function sentence(text) {
  const [, words = text, command] = /^([\w ]+: )(sandbox .*)$/.exec(text) ?? [];
  const capitalised = words.replace(/^\w/, (first) => first.toUpperCase());
  return el("p", capitalised, command && el("code", command));
}

/** Replaces the form with its outcome, which also discards what was typed. @param {Ending} ending @param {Form} [form] */
function end({ status, keys = [], notes = [], for_this_run }, form) {
  if (hasEnded) return;
  hasEnded = true;
  localStorage.removeItem("session");
  byId("dialog").remove();
  byId("left").hidden = true;
  const title = h("h1", { tabindex: "-1" }, for_this_run ? "Given to this run" : TITLES[status]);
  const fingerprints = keys.map(({ name, fingerprint }) =>
    el(
      "div.print",
      el("code", name),
      el("ul", ...fingerprint.map(([emoji, word]) => el("li", el("span.emoji", emoji), word))),
    ),
  );
  const last = {
    saved: form?.asker && "The agent is shown the same four emoji. You can close this tab.",
    declined: "Nothing was saved. You can close this tab.",
    closed: "Nothing was saved.",
    failed: "Mend that, and ask again.",
    gone: "Open the link that sandbox approve or sandbox secret set has printed. It works until the question is answered.",
  }[status];
  const card = el(
    `section.card.ending.${status}`,
    el("span.seal", icon(status === "saved" ? "allowed" : "close")),
    title,
    ...fingerprints,
    ...notes.map(sentence),
    last && el("p.dim", last),
  );
  byId("main").replaceChildren(el("div.sheet", card));
  title.focus();
}

/** @param {Form} form */
function heading({ asker, keys, file, store }) {
  const what = keys.length > 1 ? `${keys.length} keys` : keys[0]?.name;
  const projects = el("p.dim", `Projects that may use it: ${store?.projects}`);
  if (!asker) return el("header", el("h1", `Store ${what}`), projects);
  return el(
    "header",
    el("h1", file ? `An agent asks to read ${what}` : `An agent asks to use ${what}`),
    el(
      "p.facts.dim",
      el("span.mono", shortened(asker.command, 120)),
      el("span.mono", asker.workspace),
      el("span", `run ${asker.run}`),
    ),
    el(
      "figure.claim",
      el(
        "figcaption",
        el("span.pill", "Unverified"),
        `The agent's own words${asker.process ? `, sent by “${asker.process}”` : ""}`,
      ),
      el("blockquote", asker.reason),
    ),
  );
}

/** @param {string} title @param {string} aside @param {import("./dom.js").Child[]} children */
const section = (title, aside, ...children) =>
  el("section.card", el("div.spread", el("h2", title), el("span.dim", aside)), ...children);

/** @param {number} seconds */
function countDown(seconds) {
  const deadline = Date.now() + 1000 * seconds;
  const show = () => {
    const minutes = Math.max(1, Math.ceil((deadline - Date.now()) / 60_000));
    patch(byId("left"), `Expires in ${minutes} min`);
  };
  show();
  setInterval(show, 5000);
}

/** How the texts refer to the form's key or keys. @param {Form} form */
const pronouns = ({ keys }) => (keys.length > 1 ? ["these keys", "them"] : ["this key", "it"]);

/** @param {Form} form @param {() => void} onImport Called after values have been imported. */
function makeFields(form, onImport) {
  const { asker, store, file, draft: earlier } = form;
  const keys = form.keys.map((key) =>
    keyField(key, (values) => {
      for (const field of keys) field.set(values[field.name] ?? field.value());
      onImport();
    }),
  );
  const unbounded = (/** @type {string} */ text) => (asker ? "None" : text);
  const hosts = rowList(
    "host",
    store?.hosts ?? [],
    earlier?.hosts ?? store?.hosts ?? [],
    "api.example.com",
    unbounded("Those that a run names"),
  );
  const requests = rowList(
    "request",
    store?.requests ?? [],
    earlier?.requests ?? store?.requests ?? [],
    "GET /v1/items/*",
    unbounded("Any that a run's policy approves"),
  );
  const risks = h("div.risks", { id: "risks", "aria-live": "polite" });
  const missing = h("p.dim", { id: "missing", role: "status" });
  const approve = h(
    "button.primary",
    { type: "button", id: "approve", "aria-describedby": "missing", "aria-disabled": "true" },
    file ? "Write to the file" : asker ? "Approve" : "Store",
  );
  return { keys, hosts, requests, risks, missing, approve, ...makeOptionFields(form) };
}

/** The time limit and the checkboxes. @param {Form} form */
function makeOptionFields(form) {
  const { store, file, policy } = form;
  const [, them] = pronouns(form);
  const expires = /** @type {HTMLSelectElement} */ (
    h(
      "select",
      { id: "expires" },
      h("option", { value: "" }, store?.expires ? "As set" : "None"),
      store?.expires && h("option", { value: "none" }, "None"),
      ...Object.entries(TIME_LIMITS).map(([value, text]) => h("option", { value }, text)),
    )
  );
  const once = checkbox("once", "One use only");
  const keep = checkbox(
    "keep",
    file ? `Let later runs read ${them} too` : "Keep for later runs",
    el(
      "small.dim",
      file
        ? `Adds to “pass” in ${policy}. That also reveals the same names in your other hidden .env files and in your environment.`
        : `Stores ${them}, encrypted, for this project${policy ? `, and adds the requests and the name to ${policy}` : ""}. Without this tick, only this run can use ${them}.`,
    ),
  );
  const tracked = checkbox(
    "tracked",
    el("strong", "Write it anyway. "),
    "Git tracks this file, so the value could be committed and pushed.",
  );
  tracked.element.classList.add("override", "absent");
  return { expires, once, keep, tracked };
}

/** @param {Fields} fields @param {import("./collect-api.js").Draft} earlier */
function restoreDraft({ keys, expires, once, keep, tracked }, earlier) {
  for (const key of keys) {
    key.set(earlier.values[key.name] ?? "");
    key.replace.checked = earlier.replace.includes(key.name);
  }
  expires.value = earlier.expires;
  once.box.checked = earlier.once;
  keep.box.checked = earlier.keep;
  tracked.box.checked = earlier.tracked;
}

/** @param {Fields} fields @returns {import("./collect-api.js").Draft} */
const draftOf = ({ keys, hosts, requests, expires, once, keep, tracked }) => ({
  values: Object.fromEntries(keys.map((key) => [key.name, key.value()])),
  replace: keys.filter((key) => key.replace.checked).map((key) => key.name),
  hosts: hosts.values(),
  requests: requests.values(),
  expires: expires.value,
  once: once.box.checked,
  keep: keep.box.checked,
  tracked: tracked.box.checked,
});

/** @param {Fields} fields @param {import("./collect-api.js").Review} review */
function showReview({ keys, hosts, requests, risks, tracked, missing, approve }, review) {
  keys.forEach((key, index) => void key.show(review.keys[index]));
  hosts.show(review.hosts);
  requests.show(review.requests);
  patch(risks, ...review.remarks.map(remark));
  tracked.element.classList.toggle("absent", !review.tracked);
  patch(missing, review.missing);
  approve.setAttribute("aria-disabled", String(review.missing !== null));
}

/** Says where the keys can go: to these hosts, or into a file. @param {Form} form @param {Fields} fields */
function destinationSection(form, { hosts, requests, risks, tracked }) {
  const { asker, store, file } = form;
  const [theseKeys, them] = pronouns(form);
  const places = new Intl.ListFormat("en-GB", { type: "disjunction" }).format(
    new Set(form.keys.flatMap((key) => key.places)),
  );
  return store
    ? section(
        `Where ${theseKeys} can go`,
        asker ? "Enforced. Untick or edit to narrow." : "Enforced",
        hosts.section("Sent only to"),
        requests.section(asker ? "For these requests, which become allowed" : "For these requests"),
        el("p.aside.dim", `In a request's ${places.replace("sigv4", "AWS signature")}`),
        risks,
      )
    : section(
        `Where ${theseKeys} will go`,
        "",
        el("p.path.mono", file),
        el(
          "div.risks",
          remark({
            level: "danger",
            text: `The agent can read ${theseKeys}, even if the file is hidden, and can send ${them} to its model and to any allowed host.`,
          }),
        ),
        el("p.aside.dim", "The file's other lines stay. If it is hidden, they stay hidden."),
        tracked.element,
      );
}

/** @param {Form} form @param {Fields} fields @param {() => void} decline */
function layOutForm(form, fields, decline) {
  const { asker, store, file, policy } = form;
  const { keys, expires, once, keep, missing, approve } = fields;
  const limits = el(
    "div.limits",
    h("label", { for: "expires" }, "Time limit"),
    expires,
    once.element,
    !!store?.limits.length && el("span.dim", `Already set: ${store.limits.join(", ")}`),
  );
  return el(
    "div.sheet",
    heading(form),
    destinationSection(form, fields),
    section(
      keys.length > 1 ? "Values" : "Value",
      file ? "" : asker ? "The agent gets a placeholder." : "Stored encrypted",
      ...keys.map((key) => key.element),
    ),
    !!(store || policy) &&
      el("section.card", store && limits, asker && (store || policy) && keep.element),
    el(
      "footer",
      missing,
      button("plain", { "data-key": "decline" }, decline, asker ? "Decline…" : "Cancel"),
      approve,
    ),
  );
}

/** @param {(errorBox: HTMLElement, reason: string) => void} decline */
function askWhyDeclined(decline) {
  const reason = input({ type: "text", id: "reason", maxlength: 1000 });
  const problem = h("p.remark.error", { role: "alert" });
  const send = () => decline(problem, reason.value);
  reason.addEventListener("keydown", (press) => press.key === "Enter" && send());
  showDialog(
    "Decline",
    h("label.stack", {}, "Tell the agent why, if you like. It reads this.", reason),
    problem,
    el("footer", dismiss("Back"), button("primary", { "data-key": "send" }, send, "Decline")),
  );
  reason.focus();
}

/** Shows the form, and has the server check it after each change. @param {Form} form */
function showForm(form) {
  const fields = makeFields(form, check);
  const { missing, approve } = fields;
  if (form.draft) restoreDraft(fields, form.draft);

  // Checks are numbered, so that the answer to an outdated draft is ignored.
  let [latest, timer] = [0, 0];
  async function check() {
    const number = ++latest;
    if (hasEnded) return;
    /** @type {import("./collect-api.js").Review | string} */
    const review = await call("check", draftOf(fields)).catch(messageOf);
    if (number !== latest) return;
    if (typeof review === "string") patch(missing, review);
    else showReview(fields, review);
  }

  /** @param {string} path @param {HTMLElement} errorBox Where a refusal is shown. */
  async function answer(path, errorBox, reason = "") {
    if (hasEnded) return;
    try {
      end(await call(path, { ...draftOf(fields), reason }), form);
    } catch (error) {
      await check();
      patch(errorBox, messageOf(error));
    }
  }

  const sheet = layOutForm(form, fields, () => {
    if (form.asker) askWhyDeclined((errorBox, reason) => answer("decline", errorBox, reason));
    else answer("decline", missing);
  });
  // Approve stays disabled until the check is done, so that no warning about a value goes unseen.
  sheet.addEventListener("input", () => {
    latest++;
    approve.setAttribute("aria-disabled", "true");
    clearTimeout(timer);
    timer = setTimeout(check, CHECK_DELAY_MS);
  });
  approve.addEventListener("click", () => {
    if (approve.getAttribute("aria-disabled") === "false") answer("approve", missing);
  });
  // The server keeps the last draft that it checked. Send it the last keystrokes before a reload.
  for (const leaving of ["beforeunload", "pagehide"]) {
    addEventListener(
      leaving,
      () => void (hasEnded || call("check", draftOf(fields), true).catch(messageOf)),
    );
  }
  byId("main").replaceChildren(sheet);
  countDown(form.left);
  check();
}

/** Keeps what was typed, as the provider may have shown the key only once. */
function showDisconnected() {
  disconnect();
  if (hasEnded) return;
  byId("left").hidden = true;
  byId("approve").setAttribute("aria-disabled", "true");
  const text =
    "Disconnected: the command that asked has ended, or cannot be reached. What you typed is still here, and you can copy it with Show. If the connection comes back, reload.";
  const banner = h(
    "div.risks",
    { id: "disconnected", role: "alert" },
    remark({ level: "danger", text }),
  );
  document.querySelector(".sheet")?.prepend(banner);
  banner.scrollIntoView();
}

async function start() {
  const form = await openSession().catch((error) =>
    end({ status: "gone", notes: [messageOf(error)] }),
  );
  if (!form) return;
  showForm(form);
  // The server answers this request only when the form ends. While the request is open, the port
  // still belongs to our server.
  call("ending").then((ending) => end(ending, form), showDisconnected);
}

// A link that is pasted into the tab that shows this page changes only the part after the #.
addEventListener("hashchange", () => location.reload());
start();
