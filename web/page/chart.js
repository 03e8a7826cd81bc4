// The chart of a run's events over time, with Allowed above the axis and Blocked below it.

import { el, h, verdict } from "./dom.js";
import { routeValue, routeWith } from "./route.js";
import { clock, duration, number, preciseClock } from "./text.js";

/** The spans of time that one bar may cover. */
const STEPS_MS = [1, 2, 5, 10, 20, 50, 100, 200, 500].concat(
  [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600].map((seconds) => seconds * 1000),
);

/** @param {import("./log.js").Log} log @param {import("./log.js").Entry[]} entries */
export function chart(log, entries) {
  const span = Math.max(log.last - log.first, 0);
  const minStep = span / (innerWidth < 720 ? 40 : 100);
  const step = STEPS_MS.find((step) => step > minStep) ?? Math.ceil(minStep / 3.6e6) * 3.6e6;
  const length = Math.max(Math.floor(span / step) + 1, 16);
  const bars = Array.from({ length }, () => ({ Allowed: 0, Blocked: 0 }));
  for (const { time, action, count } of entries) {
    const bar = bars[Math.floor((time - log.first) / step)];
    if (bar && action) bar[action] += count;
  }
  const maxAllowed = Math.max(...bars.map((bar) => bar.Allowed));
  const maxBlocked = Math.max(...bars.map((bar) => bar.Blocked));
  const stamp = step < 1000 ? preciseClock : clock;
  const firstUsed = bars.findIndex((bar) => bar.Allowed + bar.Blocked);
  const columns = bars.map(({ Allowed, Blocked }, index) => {
    if (!Allowed && !Blocked) return el("span");
    const [from, to] = [log.first + index * step, log.first + (index + 1) * step];
    const label = `${stamp(from)}: ${number(Allowed)} Allowed, ${number(Blocked)} Blocked`;
    const attributes = {
      href: routeWith({ view: "timeline", from, to }),
      title: label,
      "aria-label": label,
      "aria-current": routeValue("from") === String(from) && "true",
      "data-key": `bar ${index}`,
      tabindex: index === firstUsed ? 0 : -1,
    };
    // On a linear scale, one burst of file events would flatten all else.
    const up = Allowed > 0 && h("i.up", { "--share": Math.sqrt(Allowed / maxAllowed) });
    return h(
      "a",
      attributes,
      up,
      Blocked > 0 && h("i.down", { "--share": Math.sqrt(Blocked / maxBlocked) }),
    );
  });
  const ticks = [0, 0.5, 1].map((share) =>
    el("span", stamp(log.first + Math.round(share * length * step))),
  );
  return h(
    "figure.chart.card",
    { "aria-label": "Allowed and Blocked over time" },
    el(
      "figcaption",
      verdict("Allowed", "Allowed, above"),
      verdict("Blocked", "Blocked, below"),
      el("span.dim", `events per ${duration(step)}, square-root scale`),
    ),
    el(
      "div.scale",
      ...[maxAllowed || "", 0, maxBlocked || ""].map((mark) =>
        el("span", mark.toLocaleString("en")),
      ),
    ),
    el("div.bars", ...columns),
    el("div.ticks", ...ticks),
  );
}
