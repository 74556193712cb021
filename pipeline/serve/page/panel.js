// The details beside the picture: a flow's summary, an outcome's explanation, or the agents.

import { $, el, fill, moment, pill, plural, span, statusPill } from "./dom.js";
import { linkTo, traceFrom } from "./place.js";

const LISTED = 30;
const RESULTS = { success: "succeeded", failure: "failed", denial: "denied" };
const VERDICT_TONES = { violation: "failure", cannot_tell: "denial", clean: "success" };
const STATE_TONES = { terminal: "success", walked: "success", sound: "unknown", broken: "failure" };

const clip = (text) => (text.length > 80 ? `${text.slice(0, 79)}…` : text);
const outcome = (id) => el("a", { href: linkTo({ node: id }) }, clip(id));
const faint = (...text) => el("p", { className: "faint" }, text);

function section(title, items, empty, tag = "ul") {
  const more = items.length - LISTED;
  return [
    el("h3", {}, title),
    items.length ? el(tag, {}, items.slice(0, LISTED).map((item) => el("li", {}, item))) : faint(empty),
    more > 0 && faint(`And ${more.toLocaleString("en")} more.`),
  ];
}

function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value);
  return el("dl", {}, known.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));
}

export function showMessage(text) {
  fill($("panel"), faint(text));
}

export function showSummary(summary, policies) {
  const failure = summary.first_failure;
  const unknown = summary.by_result.unknown;
  const governed = policies.governed.flatMap(({ outcome_id, decisions }) =>
    decisions.map((d) => [
      pill(d.result, d.status ?? "no status"), " ", d.policy ?? d.outcome_id, " on ", outcome(outcome_id),
    ]),
  );
  const violations = policies.violations.map(({ outcome_id, reason }) => [outcome(outcome_id), " ", reason]);
  const reviews = policies.to_review.map(({ outcome_id, denial }) => [
    outcome(outcome_id), " after ", outcome(denial),
  ]);
  const none = summary.retried.length ? "None that a retry did not overcome." : "Nothing failed.";
  const results = Object.entries(summary.by_result).map(([result, count]) => [
    pill(result, `${count.toLocaleString("en")} ${RESULTS[result] ?? result}`), " ",
  ]);
  fill(
    $("panel"),
    el("h2", {}, "This flow"),
    el("p", {}, results),
    facts({
      Started: moment(summary.started_at),
      Duration: summary.duration_seconds !== null && span(summary.duration_seconds),
      Agents: Object.keys(summary.by_agent).slice(0, LISTED).join(", "),
    }),
    el("h3", {}, "First failure"),
    failure
      ? [
          el("p", {}, outcome(failure.outcome.outcome_id), " ", failure.outcome.summary),
          faint(`Downstream of it: ${plural(failure.affected.length, "outcome")}.`),
        ]
      : faint(unknown ? `None known. The result is unknown for ${plural(unknown, "outcome")}.` : none),
    el("h3", {}, "Verdict"),
    el("p", {}, pill(VERDICT_TONES[policies.verdict], policies.verdict.replace("_", " "))),
    policies.violations.length > 0 && section("Violations", violations),
    policies.to_review.length > 0 && section("To review", reviews),
    policies.doubts.length > 0 && section("In doubt", policies.doubts.map((d) => `${d.reason} ${d.remedy}`)),
    section("Policies", governed, "No policy governed this flow."),
    governed.length > 0 && faint(`Ungoverned: ${plural(policies.ungoverned.length, "outcome")}.`),
    section("Critical path", summary.critical_path.map(outcome), "", "ol"),
    faint("Select an outcome to see why it happened."),
  );
}

export function showExplanation(explanation) {
  const node = explanation.outcome;
  const tracing = (direction, text) =>
    el("a", { className: "button", href: linkTo(traceFrom(node, direction)) }, text);
  fill(
    $("panel"),
    el("a", { className: "back", href: linkTo({ node: null }) }, "← This flow"),
    el("h2", {}, clip(node.source_id ?? node.outcome_id), " ", statusPill(node)),
    node.summary && el("p", { className: "lead" }, node.summary),
    el("p", {}, tracing("upstream", "Trace causes"), " ", tracing("downstream", "Trace effects")),
    el("h3", {}, "Why it happened"),
    el("ol", { id: "story" }, explanation.sentences.slice(1).map((line) => el("li", {}, line))),
    explanation.truncated && faint(`This explanation is cut by: ${explanation.truncated_by.join(", ")}.`),
    el("h3", {}, "Row"),
    facts({
      Id: node.outcome_id,
      Source: [node.source_type, node.source_id].filter(Boolean).join(" "),
      Flow: node.correlation_id && el("a", { href: linkTo({ flow: node.correlation_id }, {}) }, node.correlation_id),
      Workflow: node.workflow_id,
      Created: node.created_at && moment(node.created_at),
      Ended: node.ended_at && moment(node.ended_at),
    }),
  );
}

export function showAgents(found, selected) {
  const order = ["broken", "sound", "walked", "terminal"];
  const agents = found.agents
    .filter((agent) => !selected || agent.agent_id === selected)
    .sort((a, b) => order.indexOf(a.state) - order.indexOf(b.state))
    .map(({ agent_id, name, state, problem, path }) => [
      pill(STATE_TONES[state], problem ?? (state === "sound" ? "never walked" : state)),
      " ", el("strong", {}, name ?? agent_id),
      path.length > 1 && faint(path.join(" → ")),
    ]);
  const undeclared = found.undeclared
    .filter((hop) => !selected || [hop.source, hop.target].includes(selected))
    .map((hop) => [
      `${hop.source} → ${hop.target}`,
      faint(`${plural(hop.observed_count, "time")}, last at ${moment(hop.last_observed_at)}`),
    ]);
  fill(
    $("panel"),
    selected && el("a", { className: "back", href: linkTo({ node: null }) }, "← All agents"),
    el("h2", {}, selected ?? "Escalation paths"),
    faint(`A path is sound if it reaches ${found.terminals.join(" or ")}.`),
    section("Agents", agents, "Not in the registry."),
    section("Escalations that nobody declared", undeclared, "None."),
  );
}
