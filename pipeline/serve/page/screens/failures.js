// What fails most and since when, down to each single failure.

import { el } from "../dom.js";
import { soFar } from "../freshness.js";
import { chart, evenly } from "../parts/chart.js";
import { bound, dated, describe, instant, periodPicker } from "../parts/period.js";
import {
  answered,
  clipped,
  entry,
  FLOW_COLUMN,
  faint,
  nothing,
  pager,
  panel,
  pill,
  table,
  time,
} from "../parts/pieces.js";
import { linkTo, linkToOutcome, linkWith, pick } from "../place.js";
import { clip, count, DAY, duration, minute, nameOf, percent, plural, saying } from "../words.js";

/** @import * as A from "answers" */
/** @import { Period } from "../parts/period.js" */
/** @import { Place } from "../place.js" */
/** @import { Screen, State } from "../state.js" */

const [SOURCES, PAGE] = [200, 50];
const CHOICE = ["source", "type", "since", "until"];

/** @param {Place} place */
const isShort = ({ since, until }) => instant(until ?? "0s") - instant(since) <= 3 * DAY;

/** @type {Screen} */
export const failures = {
  name: "failures",
  section: "failures",
  asks: ({ place }) => ({
    failures: { ...pick(place, ...CHOICE), step: isShort(place) ? "hour" : "day", limit: SOURCES },
    failed: { ...pick(place, ...CHOICE, "cursor"), limit: PAGE },
  }),
  show(state) {
    const { place, slots } = state;
    const chosen = place.source ?? place.type;
    const total =
      slots.failures?.answer &&
      `${plural(slots.failures.answer.total, "failure")}, each counted where it began`;
    const all = linkWith({ source: null, type: null });
    return {
      title: chosen ? `Failures of ${clip(chosen, 100)}` : "Failures",
      back: chosen && el("a.back.control", { href: all, "aria-label": "All failures" }, "←"),
      lead: [describe(place), total].filter(Boolean).join(" · "),
      tools: periodPicker(place),
      body: el(
        "div.stack",
        {},
        answered(slots.failures, (found) => counts(state, found)),
        panel(
          "Each failure, latest first",
          answered(slots.failed, (found) => list(state, found)),
        ),
      ),
      exported: {
        name: ["failures", chosen && `of ${chosen}`, dated(place)],
        question: chosen ? "failed" : "failures",
        part: chosen ? "each failure" : "counts by source",
        formats: ["csv", "json"],
      },
    };
  },
};

/** @param {Pick<A.Source, "since" | "rate_before">} onset */
const rise = ({ since, rate_before: before }) =>
  since && before !== null && `${minute(since)}, up from ${percent(before)}`;

/** @param {A.Source[]} sources @param {Period} period */
export function sourcesTable(sources, { since, until }) {
  /** @param {A.Source} one */
  const href = (one) =>
    linkTo({ view: "failures", source: one.source_id, type: one.source_type, since, until });
  /** @param {A.Source} one */
  const below = (one) =>
    [one.source_type, Object.keys(one.errors).slice(0, 3).join(", ")].filter(Boolean).join(" · ");
  /** @param {A.Source} one */
  const impact = ({ source_id: source }) =>
    source &&
    el(
      "a",
      {
        href: linkTo({ view: "impact", source, since, until }),
        "aria-label": `Impact of ${source}`,
      },
      "Impact",
    );
  return table(sources, (one) => JSON.stringify([one.source_type, one.source_id]), [
    [
      "Source",
      (one) =>
        one.source_id
          ? entry(href(one), one.source_id, below(one))
          : `Without a name: ${below(one)}`,
      "bare",
    ],
    [
      "Failures",
      (one) =>
        one.source_id ? el("a", { href: href(one) }, count(one.failures)) : count(one.failures),
      "number",
    ],
    ["Rate", (one) => percent(one.rate), "number"],
    ["Rose on", rise],
    ["What followed", impact, "bare"],
  ]);
}

/** @param {State} state @param {A.Failures} found */
function counts({ place }, found) {
  const failing = found.sources.filter((one) => one.failures);
  const [only] = found.sources;
  const steps = found.sources.flatMap((one) => one.over_time);
  const bars = evenly(
    steps.flatMap(({ start, failures: number }) => (start ? [[Date.parse(start), number]] : [])),
    isShort(place) ? DAY / 24 : DAY,
  ).map((bar) => {
    // The first and the last bar reach only as far as the period does.
    const since = instant(place.since) > bar.start ? place.since : bound(bar.start);
    const until = instant(place.until) < bar.end ? place.until : bound(bar.end);
    return { ...bar, href: linkWith({ since, until }) };
  });
  const more =
    found.next_cursor && failing.length === SOURCES && faint(`These are the first ${SOURCES}.`);
  return el(
    "div.pair",
    {},
    found.total > 0 &&
      bars.length > 0 &&
      panel("Over time", chart({ name: "Failures", noun: "failure", tone: "failure", bars })),
    place.source && only && found.sources.length === 1
      ? panel("By version", versions(only, place))
      : failing.length > 0 && panel("What fails most", [sourcesTable(failing, place), more]),
  );
}

/** @param {A.Source} of @param {Place} place */
function versions(of, { since, until }) {
  const rows = [...of.versions, { ...of, version: "" }];
  /** @param {string} version */
  const impact = (version) =>
    linkTo({ view: "impact", source: of.source_id, version, since, until });
  return table(rows, (one) => `v${one.version}`, [
    [
      "Version",
      (one) => entry(impact(one.version), one.version || "All versions", "see its impact"),
      "bare",
    ],
    ["Runs", (one) => count(one.runs), "number"],
    ["Failures", (one) => count(one.failures), "number"],
    ["Rate", (one) => percent(one.rate), "number"],
    ["Median", (one) => duration(one.median_seconds), "number"],
    ["Rose on", rise],
  ]);
}

/** @param {State} state @param {A.Failed} found */
function list(state, found) {
  if (!found.failed.length) return nothing(`Nothing failed${soFar(state)}`);
  /** @param {A.Fault} one */
  const below = (one) =>
    saying(one) || [one.source_type, one.workflow_id].filter(Boolean).join(" · ");
  return [
    table(found.failed, (one) => one.outcome_id, [
      ["Outcome", (one) => entry(linkToOutcome(one), nameOf(one), below(one)), "bare"],
      ["Kind of error", (one) => pill("failure", one.error), "bare"],
      ["Version", (one) => clipped(one.version)],
      ["Then", (one) => one.retried && pill("success", "it succeeded later"), "bare"],
      FLOW_COLUMN,
      ["Time (UTC)", (one) => time(one.created_at), "bare"],
    ]),
    pager(state.place, found, "Earlier failures"),
  ];
}
