// A flow in words: the action, the verdict, what it relied on, and then the flow around it.

import { el } from "../dom.js";
import { soFar } from "../freshness.js";
import { amendment } from "../parts/amendments.js";
import {
  evidenceMark,
  facts,
  faint,
  listed,
  pill,
  remedy,
  statusPill,
  VERDICT_TONES,
  verdictPill,
} from "../parts/pieces.js";
import { linkTo, linkWith } from "../place.js";
import { clip, count, nameOf, plural, saying } from "../words.js";
import { particulars, QUOTED } from "./details.js";
import { nodesOf, outcomeLinks } from "./links.js";

/** @import * as A from "answers" */
/** @import { Child } from "../dom.js" */
/** @import { State } from "../state.js" */
/** @typedef {(id: string) => HTMLElement} Link */

/** @type {Record<string, string>} */
const RESULTS = { success: "succeeded", failure: "failed", denial: "denied" };
const NOTABLE_FIRST = ["denial", "failure", "unknown", "paused", "unfinished", "success"];
const VERDICTS = {
  violation: "",
  cannot_tell: "No rule is known to be broken, but something could hide it.",
  clean: "Everything was seen, and no rule is broken",
};

/** @param {string} title @param {Child[]} content */
const section = (title, ...content) =>
  el("section", { "data-key": title }, el("h3", {}, title), ...content);

/** @param {{ result: string }} a @param {{ result: string }} b */
const notableFirst = (a, b) => NOTABLE_FIRST.indexOf(a.result) - NOTABLE_FIRST.indexOf(b.result);

/** @param {State} state @param {A.Story} told */
export function story(state, told) {
  const { place } = state;
  const { outcome } = told;
  const link = outcomeLinks(place, told);
  const [headline, ...why] = told.sentences;
  const amendments = told.amendments ?? [];
  const error = told.details?.error_type;
  const own = saying(outcome);
  const said = [error && !own.includes(error) && error, own].filter(Boolean).join(": ");
  const home = linkWith({
    node: null,
    from: null,
    direction: null,
    flow: told.flow.correlation_id,
  });
  return el(
    "div.story-room",
    {},
    el(
      "article.story",
      // A new key for each outcome, so that its story is read from the top.
      { "data-key": outcome.outcome_id, tabindex: 0, "aria-label": "Story" },
      el(
        "div.opening",
        { "data-key": "opening" },
        el(
          "p.kicker",
          {},
          el(
            "span",
            {},
            place.node ? `Selected ${outcome.source_type ?? "outcome"}` : "What happened",
          ),
          place.node &&
            told.flow.correlation_id &&
            el("a.control", { href: home }, "Back to the flow's story"),
        ),
        el("h2", {}, headline),
        said && el("p.saying", {}, clip(said, QUOTED)),
        el("div.sentences", {}, listed(why, 5)),
        el("p.actions.control", {}, impactLinks(outcome)),
      ),
      amendments.length > 0 && section("Amended afterwards", listed(amendments.map(amendment), 3)),
      verdict(state, told, link),
      told.relied_on.length > 0 && section("It relied on", listed(inputs(told, link), 6)),
      section("This flow", around(state, told, link)),
      told.flow.decisions.length > 0 && section("Policy decisions", listed(decisions(told, link))),
      section(`About ${clip(nameOf(outcome), 40)}`, particulars(told)),
    ),
  );
}

/** @param {A.Node} outcome */
function impactLinks({ outcome_id, source_id }) {
  /** @param {Record<string, string>} origin @param {string} text */
  const button = (origin, text) =>
    el("a.button", { href: linkTo({ view: "impact", ...origin }) }, text);
  return [
    button({ outcome: outcome_id }, "Impact of this step"),
    source_id && button({ source: source_id }, `Impact of every ${clip(source_id, 24)}`),
  ];
}

/** @param {State} state @param {A.Story} told @param {Link} link */
function verdict(state, told, link) {
  const violations = told.violations.map(({ rule, reason, outcome_id }) => [
    el("p", {}, reason),
    faint(
      "Rule ",
      el("a", { href: linkTo({ view: "violations", rule }) }, rule),
      outcome_id !== told.outcome.outcome_id && [", broken by ", link(outcome_id)],
    ),
  ]);
  const reviews = told.to_review.map((one) => [
    "Review ",
    link(one.outcome_id),
    ", which succeeded after the decision of ",
    link(one.denial),
    ".",
  ]);
  const doubts = told.doubts.map(({ code, reason, remedy: advice, outcomes }) => {
    const named = ["no_policy", "success_after_denial"].includes(code) ? [] : outcomes.slice(0, 5);
    const links = named.flatMap((id, at) => [at ? ", " : " See ", link(id)]);
    return [el("p", {}, reason, links, named.length > 0 && "."), remedy(advice)];
  });
  const inDoubt = doubts.length > 0 && listed([...doubts, ...reviews], 3);
  return el(
    "section.ruling",
    { class: VERDICT_TONES[told.verdict], "data-key": "verdict" },
    el("h3", {}, "Verdict on the flow ", verdictPill(told.verdict)),
    told.verdict !== "violation" &&
      el("p", {}, VERDICTS[told.verdict], told.verdict === "clean" && soFar(state)),
    violations.length > 0 && listed(violations, 3),
    inDoubt && violations.length > 0
      ? el("details.rest", {}, el("summary", {}, `Also ${plural(doubts.length, "doubt")}`), inDoubt)
      : inDoubt,
  );
}

/** @param {A.Story} told @param {Link} link */
function inputs(told, link) {
  return told.relied_on
    .toSorted((a, b) => notableFirst(a.outcome, b.outcome))
    .map(({ outcome, evidence }) => [
      el("p.row", {}, link(outcome.outcome_id), statusPill(outcome), evidenceMark(evidence)),
      saying(outcome) && faint(clip(saying(outcome), 200)),
    ]);
}

/** @param {State} state @param {A.Story} told @param {Link} link */
function around(state, told, link) {
  const { flow } = told;
  const results = Object.entries(flow.by_result).map(([result, number]) =>
    pill(result, `${count(number)} ${RESULTS[result] ?? result}`),
  );
  const failure = flow.first_failure && nodesOf(told).get(flow.first_failure);
  const unknown = flow.by_result.unknown;
  const none = unknown
    ? `No failure is known. The result is unknown for ${plural(unknown, "outcome")}.`
    : `${flow.retried.length ? "Each failure was followed by a success of the same work" : "Nothing failed"}${soFar(state)}`;
  const agents = Object.entries(flow.by_agent).map(([agent, runs]) => [
    el("a", { href: linkTo({ view: "flows", agent }) }, agent),
    runs > 1 && el("span.faint", {}, ` ran ${count(runs)} times`),
  ]);
  const path = flow.critical_path.map((id) => el("li", {}, link(id)));
  return el(
    "div",
    {},
    el("p.row", {}, results),
    flow.first_failure
      ? el(
          "p",
          {},
          "First failure: ",
          link(flow.first_failure),
          failure && saying(failure) && `, “${clip(saying(failure), 200)}”`,
        )
      : el("p", {}, none),
    facts([
      ["Failed at first", flow.retried.length > 0 && listed(flow.retried.map(link), 3)],
      ["Agents", agents.length > 0 && listed(agents, 5)],
    ]),
    el(
      "details.rest",
      {},
      el("summary", {}, "The steps that decided how long it took"),
      el("ol", {}, path),
    ),
  );
}

/** @param {A.Story} told @param {Link} link */
function decisions({ flow }, link) {
  /** @type {Map<string, string[]>} */
  const governed = new Map();
  for (const { outcome_id, decisions: own } of flow.governed) {
    for (const { outcome_id: by } of own)
      governed.set(by, [...(governed.get(by) ?? []), outcome_id]);
  }
  return flow.decisions.toSorted(notableFirst).map((decision) => {
    const [first, ...others] = governed.get(decision.outcome_id) ?? [];
    const more = others.length > 0 && ` and ${plural(others.length, "other")}`;
    const on = first && el("span", {}, "on ", link(first), more);
    return el("p.row", {}, statusPill(decision), link(decision.outcome_id), on);
  });
}
