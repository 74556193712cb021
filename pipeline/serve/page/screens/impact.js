// All that followed from an outcome, a source, a value, a document or a fact.

import { el } from "../dom.js";
import { soFar } from "../freshness.js";
import { chart, evenly } from "../parts/chart.js";
import { dated, describe, periodPicker } from "../parts/period.js";
import {
  answered,
  clipped,
  entry,
  evidenceMark,
  FLOW_COLUMN,
  faint,
  form,
  listed,
  nothing,
  pager,
  panel,
  select,
  statusPill,
  table,
  time,
} from "../parts/pieces.js";
import { go, linkTo, linkToOutcome, pick } from "../place.js";
import { clip, count, DAY, nameOf, plural, saying, shortId } from "../words.js";

/** @import * as A from "answers" */
/** @import { Place } from "../place.js" */
/** @import { Screen, State } from "../state.js" */

const PAGE = 100;
/** @type {Record<string, string>} */
const KINDS = {
  value: "A value, such as an order's id",
  source: "A tool, model or agent",
  outcome: "An outcome's id",
  document: "A document's id",
  fact: "A fact's id",
};
const TYPES = ["tool", "agent", "model", "policy", "human", "workflow"];

/** @param {Place} place */
const kindOf = (place) => Object.keys(KINDS).find((kind) => place[kind]);

/** @type {Screen} */
export const impact = {
  name: "impact",
  section: "impact",
  asks({ place }) {
    if (!kindOf(place)) return {};
    const fields = pick(
      place,
      ...Object.keys(KINDS),
      "version",
      "only",
      "since",
      "until",
      "cursor",
    );
    return {
      impact: { ...fields, limit: PAGE },
      ...(place.outcome ? { details: { id: place.outcome } } : {}),
    };
  },
  show(state) {
    const { place, slots } = state;
    const kind = kindOf(place);
    const start = place.outcome ? slots.details?.answer?.outcome : undefined;
    const name =
      kind &&
      [start ? nameOf(start) : clip(place[kind] ?? "", 100), place.version]
        .filter(Boolean)
        .join(" ");
    const from =
      start &&
      el(
        "a",
        { href: linkToOutcome(start) },
        `One step, in ${shortId(start.correlation_id ?? "no flow")}`,
      );
    const only = place.only && `only ${place.only} steps`;
    const said = [
      (!from || place.since || place.until) && `Period of the start: ${describe(place)}`,
      only,
    ];
    const intro = nothing(
      "Name something, and see all that followed from it: in any flow, and to any depth.",
    );
    return {
      title: name ? `Impact of ${name}` : "Impact",
      lead: kind && [from, said.filter(Boolean).join(" · ")],
      tools: periodPicker(place),
      body: [
        origin(place),
        kind ? answered(slots.impact, (found) => result(state, found)) : el("div.box", {}, intro),
      ],
      exported: {
        name: ["impact of", name, only, dated(place)],
        question: "impact",
        formats: ["csv", "json"],
      },
    };
  },
};

/** @param {Place} place */
function origin(place) {
  const kind = kindOf(place) ?? place.kind ?? "value";
  const none = Object.fromEntries(Object.keys(KINDS).map((one) => [one, null]));
  const types = [...new Set([...TYPES, place.only ?? "tool"])];
  /** @type {[string, string][]} */
  const only = [
    ["", "Every kind of step"],
    ...types.map((type) => /** @type {[string, string]} */ ([type, `Only: ${type}`])),
  ];
  const box = {
    name: "name",
    "aria-label": "Start at",
    required: true,
    maxlength: 1024,
    value: place[kind],
  };
  return form(
    "form.filters.control",
    ({ name, version }) => go({ ...none, kind: null, [kind]: name, version }),
    select("Kind of start", KINDS, kind, (chosen) => go({ ...none, version: null, kind: chosen })),
    el("input.wide", { ...box, placeholder: kind === "value" ? "Such as C-4711" : "" }),
    kind === "source" &&
      el("input", {
        name: "version",
        "aria-label": "Version",
        placeholder: "Any version",
        value: place.version,
      }),
    el("button.primary", {}, "Follow"),
    select("Kind of step", only, place.only ?? "", (type) => go({ only: type })),
  );
}

/** @param {State} state @param {A.Impact} found */
function result(state, found) {
  if (!found.origins) {
    return el(
      "div.box",
      {},
      nothing(`Nothing was found to start at${soFar(state)} Check its spelling, and the period.`),
    );
  }
  const agents = Object.entries(found.by_agent).map(([agent, number]) =>
    el(
      "p.row",
      {},
      el("a", { href: linkTo({ view: "flows", agent }) }, agent),
      el("span.faint", {}, plural(number, "outcome")),
    ),
  );
  const bars = evenly(
    Object.entries(found.by_day).map(([date, number]) => [Date.parse(date), number]),
    DAY,
  );
  const sum = el(
    "div.padded",
    {},
    el(
      "p.sum",
      {},
      el("strong", {}, plural(found.total, "outcome")),
      " in ",
      el("strong", {}, plural(found.flows, "flow")),
    ),
    faint(`followed from ${plural(found.origins, "outcome")}${soFar(state)}`),
    found.placeholders.length > 0 &&
      faint(`Also ${plural(found.placeholders.length, "outcome")} without a row.`),
    listed(agents, 3),
  );
  return el(
    "div.stack",
    {},
    el(
      "div.pair",
      {},
      panel("What it reached", sum),
      bars.length > 1 &&
        panel("Over time", chart({ name: "Outcomes", noun: "outcome", tone: "accent", bars })),
    ),
    found.affected.length > 0 &&
      el("div.box", {}, list(found), pager(state.place, found, "Later outcomes")),
  );
}

/** @param {A.Impact} found */
function list(found) {
  /** @param {A.Affected} one */
  const below = (one) => [one.source_type, saying(one)].filter(Boolean).join(" · ");
  return table(found.affected, (one) => one.outcome_id, [
    ["Outcome", (one) => entry(linkToOutcome(one), nameOf(one), below(one)), "bare"],
    ["Status", statusPill, "bare"],
    ["Agent", (one) => clipped(one.agent), "bare"],
    ["Evidence", (one) => evidenceMark(one.evidence), "bare"],
    FLOW_COLUMN,
    ["Time (UTC)", (one) => time(one.created_at), "bare"],
    ["Links away", (one) => count(one.depth), "number"],
  ]);
}
