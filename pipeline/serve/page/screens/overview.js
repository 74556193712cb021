// A period at a glance. Every number leads to its list.

import { now } from "../api.js";
import { el } from "../dom.js";
import { soFar } from "../freshness.js";
import { chart } from "../parts/chart.js";
import { bound, dated, describe, periodPicker } from "../parts/period.js";
import { answered, entry, nothing, panel } from "../parts/pieces.js";
import { linkTo, linkToOutcome } from "../place.js";
import { count, DAY, duration, minute, percent, plural } from "../words.js";
import { sourcesTable } from "./failures.js";
import { question } from "./waiting.js";

/** @import * as A from "answers" */
/** @import { Child } from "../dom.js" */
/** @import { Period } from "../parts/period.js" */
/** @import { Screen, Slot, State } from "../state.js" */

const DAYS = 30;
const QUIET_DAYS = 7;
const MOST_VIOLATIONS = 2_000;
const LISTED = 4;

/** @type {Screen} */
export const overview = {
  name: "overview",
  section: "overview",
  asks(state) {
    const period = periodOf(state);
    const latest = { limit: 1 };
    if (!period) return { latest };
    return {
      latest,
      activity: period,
      violations: { ...period, limit: MOST_VIOLATIONS },
      waiting: { limit: LISTED },
      failures: { ...period, limit: LISTED + 1 },
    };
  },
  show(state) {
    const period = periodOf(state);
    const { latest, activity, violations, failures, waiting } = state.slots;
    if (!period) return { title: "Overview", body: answered(latest, () => null) };
    /** @param {string} view @param {Period} within */
    const all = (view, within = period) =>
      el("a.control", { href: linkTo({ view, ...within }) }, `All ${view}`);
    const empty = latest?.answer?.flows.length
      ? `No flow ran in this period${soFar(state)}`
      : `This tenant has no flows${soFar(state)} Send your agents' spans to this server, or record their steps with the client.`;
    return {
      title: "Overview",
      lead: describe(period),
      tools: periodPicker(period, "all"),
      body: el(
        "div.overview",
        {},
        el("div.tiles", {}, tiles(state, period)),
        panel(
          "Over time",
          answered(activity, (found) => overTime(found, violations?.answer) ?? nothing(empty)),
          all("flows"),
        ),
        panel(
          "Violations",
          answered(violations, (found) => latestViolations(state, found)),
          all("violations"),
        ),
        panel(
          "What fails most",
          answered(failures, (found) => failing(state, found, period)),
          all("failures"),
        ),
        panel(
          "Waiting longest",
          answered(waiting, (found) => longest(state, found)),
          all("waiting", {}),
        ),
      ),
      exported: {
        name: ["overview", dated(period)],
        question: "activity",
        part: "flows over time",
        formats: ["csv", "json"],
      },
    };
  },
};

/**
 * Unless one is chosen, the last 30 days; for a tenant that has gone quiet, its last 30.
 * @param {State} state
 * @returns {Period | null}
 */
function periodOf({ place: { since, until, period }, slots }) {
  if (since || until || period) return { since, until };
  if (!slots.latest?.answer) return null;
  const last = Date.parse(slots.latest.answer.flows[0]?.latest_at ?? "");
  const quiet = now() - last > QUIET_DAYS * DAY;
  const end = (Math.floor((quiet ? last : now()) / DAY) + 1) * DAY;
  return { since: bound(end - DAYS * DAY), until: bound(end) };
}

/**
 * @template T
 * @param {string} name
 * @param {string} href
 * @param {Slot<T> | undefined} slot
 * @param {(answer: T) => [number: string, below: Child, tone?: string | false]} read
 */
function tile(name, href, slot, read) {
  const [number, below, tone] = slot?.answer ? read(slot.answer) : [slot?.error ? "?" : "…", ""];
  return el(
    "a.box.tile",
    { href, class: tone },
    el("span.name", {}, name),
    el("strong", {}, number),
    el("span.faint", {}, below),
  );
}

/** @param {number} number @param {unknown} more */
const atLeast = (number, more) => `${count(number)}${more ? "+" : ""}`;

/** @param {State} state @param {Period} period */
function tiles({ slots }, period) {
  const flows = { view: "flows", ...period };
  return [
    tile("Flows", linkTo(flows), slots.activity, (found) => [
      atLeast(found.flows, found.truncated_by.includes("nodes")),
      "in this period",
    ]),
    tile("Failed flows", linkTo({ ...flows, failed: 1 }), slots.activity, (found) => [
      atLeast(found.failed, found.truncated_by.includes("nodes")),
      found.failed <= found.flows &&
        found.flows > 0 &&
        `${percent(found.failed / found.flows)} of all`,
      found.failed > 0 && "failure",
    ]),
    tile("Violations", linkTo({ view: "violations", ...period }), slots.violations, (found) => [
      atLeast(found.violations.length, found.next_cursor),
      {
        violation: `of ${plural(new Set(found.violations.map((one) => one.rule)).size, "rule")}`,
        cannot_tell: `cannot tell: ${plural(found.doubts.length, "doubt")}`,
        clean: "clean",
      }[found.verdict],
      found.verdict === "violation" && "failure",
    ]),
    tile(
      "Waiting now",
      linkTo({ view: "waiting" }),
      slots.waiting,
      ({ total, waiting: [oldest] }) => [
        count(total),
        oldest?.waited_seconds
          ? `the oldest for ${duration(oldest.waited_seconds, 0)}`
          : "for an answer",
        total > 0 && "paused",
      ],
    ),
  ];
}

/** @param {A.Activity} activity @param {A.Violations | undefined} violations */
function overTime({ over_time: intervals }, violations) {
  if (!intervals.length) return null;
  const times = violations?.violations.map((one) => Date.parse(one.created_at ?? "")) ?? [];
  /** @param {import("../place.js").Fields} list @param {(one: A.Interval, start: number, end: number) => number} value */
  const bars = (list, value) =>
    intervals.map((one) => {
      const [start, end] = [Date.parse(one.start), Date.parse(one.end)];
      const href = linkTo({ ...list, since: bound(start), until: bound(end) });
      return { start, end, href, value: value(one, start, end) };
    });
  const broken = bars(
    { view: "violations" },
    (_, start, end) => times.filter((t) => start <= t && t < end).length,
  );
  return chart(
    {
      name: "Flows",
      noun: "flow",
      tone: "accent",
      bars: bars({ view: "flows" }, (one) => one.flows),
    },
    {
      name: "Failed flows",
      noun: "failed flow",
      tone: "failure",
      bars: bars({ view: "flows", failed: 1 }, (one) => one.failed),
    },
    ...(violations && !violations.next_cursor
      ? [{ name: "Violations", noun: "violation", tone: "denial", bars: broken }]
      : []),
  );
}

/** @param {Child[]} items */
const brief = (items) =>
  el(
    "ul.brief",
    {},
    items.map((item) => el("li", {}, item)),
  );

/** @param {State} state @param {A.Violations} found */
function latestViolations(state, { violations, doubts, next_cursor }) {
  if (!violations.length) {
    return nothing(
      doubts.length
        ? `None was found, but that is in doubt. ${doubts[0]?.reason}`
        : `No rule was broken${soFar(state)}`,
    );
  }
  const some = next_cursor ? violations.slice(0, LISTED) : violations.slice(-LISTED).reverse();
  return brief(
    some.map((one) =>
      entry(
        linkToOutcome(one),
        one.reason,
        `${one.created_at ? `${minute(one.created_at)} · ` : ""}${one.rule}`,
      ),
    ),
  );
}

/** @param {State} state @param {A.Failures} found @param {Period} period */
function failing(state, { sources }, period) {
  const some = sources.filter((source) => source.failures);
  return some.length ? sourcesTable(some, period) : nothing(`Nothing failed${soFar(state)}`);
}

/** @param {State} state @param {A.Waiting} found */
function longest(state, { waiting }) {
  if (!waiting.length) return nothing(`Nothing waits for an answer${soFar(state)}`);
  return brief(
    waiting.map((one) => {
      const since = one.waited_seconds && `for ${duration(one.waited_seconds, 0)}`;
      return entry(
        linkToOutcome(one),
        question(one),
        [since, one.workflow_id].filter(Boolean).join(" · "),
      );
    }),
  );
}
