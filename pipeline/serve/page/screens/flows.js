// The flows as a table, with the filters of `lineage audit flows`.

import { askAgain } from "../asking.js";
import { el } from "../dom.js";
import { soFar } from "../freshness.js";
import { amendedPill } from "../parts/amendments.js";
import { dated, describe, periodPicker } from "../parts/period.js";
import {
  answered,
  clipped,
  entry,
  form,
  nothing,
  pager,
  resultPill,
  table,
  time,
  toggle,
  verdictPill,
} from "../parts/pieces.js";
import { amend, go, linkTo, linkToOutcome, linkWith, pick, readPlace } from "../place.js";
import { capital, clip, count, duration, plural, shortId } from "../words.js";

/** @import * as A from "answers" */
/** @import { Place } from "../place.js" */
/** @import { Screen, State } from "../state.js" */

const RESULTS = ["failed", "recovered", "unfinished", "waiting"];
const NAMED = ["workflow", "agent", "tool", "model", "source", "version", "session", "user"];
const FILTERS = ["search", ...RESULTS, ...NAMED, "where", "since", "until"];
const TYPING = 300;

/** @type {number | undefined} */
let typing;

/** @type {Screen} */
export const flows = {
  name: "flows",
  section: "flows",
  asks: ({ place }) => ({ flows: { ...pick(place, ...FILTERS, "cursor"), verdicts: true } }),
  show(state) {
    const { place } = state;
    const said = [
      ...RESULTS.filter((name) => place[name]),
      ...NAMED.filter((name) => place[name]).map((name) => `${name} ${place[name]}`),
      ...conditions(place),
      place.search && `with “${place.search}”`,
    ].filter(Boolean);
    return {
      title: place.against ? `Choose a flow to compare ${shortId(place.against)} with` : "Flows",
      lead: [describe(place), ...said, "latest first"].join(" · "),
      tools: periodPicker(place),
      body: [
        filters(state),
        el(
          "div.box",
          { id: "flows" },
          answered(state.slots.flows, (found) => list(state, found)),
        ),
      ],
      exported: {
        name: ["flows", ...said, dated(place)],
        question: "flows",
        formats: ["csv", "json"],
      },
    };
  },
};

/** @param {Place} place */
const conditions = (place) => place.where?.split("\n").filter(Boolean) ?? [];

/** @param {State} state */
function filters({ place, session }) {
  /** @param {{ target: HTMLInputElement }} event */
  const oninput = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => target.isConnected && amend({ search: target.value }), TYPING);
  };
  /** @param {Record<string, string>} typed */
  const search = ({ search: words }) => {
    clearTimeout(typing);
    if ((readPlace().search ?? "") === words) askAgain();
    else amend({ search: words });
  };
  const box = {
    id: "search",
    name: "search",
    type: "search",
    maxlength: 1024,
    autocomplete: "off",
  };
  const words = { "aria-label": "Search flows", placeholder: "Search words, or paste an id" };
  const where = conditions(place);
  /** @param {string} text @param {import("../place.js").Fields} without */
  const chip = (text, without) =>
    el(
      "a.chip",
      { href: linkWith(without), "aria-label": `Remove the filter ${text}` },
      clip(text, 60),
      " ×",
    );
  const chips = [
    ...NAMED.filter((name) => place[name]).map((name) =>
      chip(`${name}: ${place[name]}`, { [name]: null }),
    ),
    ...where.map((one) => chip(one, { where: where.filter((other) => other !== one).join("\n") })),
  ];
  const value = place.search?.trim();
  return el(
    "div.filters.control",
    {},
    form("form.search", search, el("input", { ...box, ...words, value: place.search, oninput })),
    el(
      "div.toggles",
      { role: "group", "aria-label": "Result" },
      RESULTS.map((name) => toggle(capital(name), place[name], (on) => go({ [name]: on && "1" }))),
    ),
    moreFilters(place, session?.properties ?? []),
    el(
      "p.chips",
      {},
      chips,
      value &&
        !/\s/.test(value) &&
        el(
          "a",
          { href: linkTo({ view: "impact", value }) },
          `What did “${clip(value, 40)}” touch?`,
        ),
    ),
  );
}

/** @param {Place} place @param {string[]} properties */
function moreFilters(place, properties) {
  /** @param {string} label @param {string} name @param {string | undefined} value */
  const field = (label, name, value) =>
    el("label", {}, label, el("input", { name, value, maxlength: 1024 }));
  /** @param {string} name */
  const given = (name) =>
    conditions(place)
      .find((one) => one.startsWith(`${name}=`))
      ?.slice(name.length + 1);
  /** @param {Record<string, string>} typed */
  const apply = (typed) => {
    const where = properties
      .filter((name) => typed[`=${name}`])
      .map((name) => `${name}=${typed[`=${name}`]}`);
    go({ ...pick(typed, ...NAMED), where: where.join("\n") });
    const own = document.querySelector(".more-filters");
    own?.removeAttribute("open");
    own?.querySelector("summary")?.focus();
  };
  return el(
    "details.more-filters",
    { name: "menu" },
    el("summary.button", {}, "More filters"),
    form(
      "form.box",
      apply,
      NAMED.map((name) => field(capital(name), name, place[name])),
      properties.map((name) => field(name, `=${name}`, given(name))),
      el("button.primary", {}, "Apply"),
    ),
  );
}

/** @param {A.Flow} flow */
export const titleOf = (flow) =>
  flow.summary ?? flow.workflow_id ?? flow.correlation_id ?? flow.outcome_id ?? "";

/** @param {A.Flow} flow @param {A.Amendment} one */
const isOf = ({ correlation_id: id, outcome_id: lone }, one) =>
  id ? one.correlation_id === id : one.outcome_id === lone;

/** @param {State} state @param {A.Flows} found */
function list(state, found) {
  const { place } = state;
  if (!found.flows.length) return none(state);
  /** @param {A.Flow} flow */
  const href = (flow) =>
    place.against && flow.correlation_id
      ? linkTo({ view: "compare", flow: place.against, other: flow.correlation_id })
      : linkToOutcome(flow);
  /** @param {A.Flow} flow */
  const below = (flow) =>
    [
      flow.correlation_id ? shortId(flow.correlation_id) : "in no flow",
      flow.workflow_id !== titleOf(flow) && flow.workflow_id,
      flow.denials > 0 && plural(flow.denials, "denial"),
      flow.last_tool && `last tool ${flow.last_tool}`,
    ]
      .filter(Boolean)
      .join(" · ");
  return [
    table(found.flows, (flow) => flow.correlation_id ?? ` ${flow.outcome_id}`, [
      ["Flow", (flow) => entry(href(flow), titleOf(flow), below(flow)), "bare"],
      ["Agent", (flow) => clipped(flow.agents.join(", ")), "bare"],
      ["Result", (flow) => resultPill(flow.result), "bare"],
      [
        "Verdict",
        (flow) => [
          flow.verdict ? verdictPill(flow.verdict) : el("span.faint", {}, "open it to see"),
          " ",
          amendedPill((found.amendments ?? []).filter((one) => isOf(flow, one))),
        ],
        "bare",
      ],
      ["Started (UTC)", (flow) => time(flow.started_at), "bare"],
      ["Duration", (flow) => duration(flow.duration_seconds), "number"],
      ["Outcomes", (flow) => count(flow.outcomes), "number"],
    ]),
    pager(place, found, "Earlier flows"),
  ];
}

/** @param {State} state */
function none(state) {
  const { place } = state;
  const search = place.search?.trim() ?? "";
  /** @param {import("../place.js").Fields} changes @param {string} text */
  const hint = (changes, text) => [" ", el("a.control", { href: linkWith(changes) }, text)];
  return nothing(
    `No flow was found${soFar(state)}`,
    /[\p{L}\p{N}]$/u.test(search) &&
      hint({ search: `${search}*` }, `Search for “${clip(search, 40)}*”.`),
    /^\S+$/.test(search) && [
      ...hint({ search: null, user: search }, "Look for such a user."),
      ...hint({ search: null, session: search }, "Look for such a session."),
    ],
    (place.since || place.until) && hint({ since: null, until: null }, "Look in all time."),
  );
}
