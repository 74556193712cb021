// One flow: its story beside its graph or its timeline. All of it is from one answer.

import { el } from "../dom.js";
import { DEPTH } from "../notices.js";
import { amendedPill } from "../parts/amendments.js";
import { canvas, omissions } from "../parts/canvas.js";
import {
  answered,
  evidenceMark,
  resultPill,
  select,
  time,
  toggle,
  verdictPill,
} from "../parts/pieces.js";
import { encode, go, linkTo, linkWith, pick } from "../place.js";
import { clip, count, duration, nameOf, plural, shortId } from "../words.js";
import { nodesOf, selecting } from "./links.js";
import { story } from "./story.js";
import { timeline } from "./timeline.js";

/** @import * as A from "answers" */
/** @import { Exported } from "../exporting.js" */
/** @import { Screen, State } from "../state.js" */

const DIRECTIONS = {
  "": "The whole flow",
  upstream: "Its causes",
  downstream: "Its effects",
  both: "Its causes and effects",
};

/** @type {Screen} */
export const flow = {
  name: "flow",
  section: "flows",
  asks: ({ place }) => ({
    story: {
      ...pick(place, "flow", "depth", "plumbing", "whole"),
      outcome: place.node,
      start: place.direction && place.from,
      direction: place.from && place.direction,
      all_flows: place.all,
    },
  }),
  show(state) {
    const { place, slots } = state;
    const told = slots.story?.answer;
    const id = told ? told.flow.correlation_id : place.flow;
    const list = state.left.last ?? linkTo({ view: "flows" });
    const toStage = () => document.querySelector(".stage")?.scrollIntoView();
    const compare = linkTo({ view: "compare", flow: id });
    return {
      title: clip(told?.flow.summary ?? id ?? place.node ?? "", 200),
      back: el("a.back.control", { href: list, "aria-label": "Back to the list" }, "←"),
      lead: told && glance(told),
      tools: told && [
        el(
          "button.narrow",
          { onclick: toStage },
          place.view === "timeline" ? "Timeline ↓" : "Graph ↓",
        ),
        id && el("a.button", { href: compare }, "Compare"),
      ],
      body: answered(slots.story, (answer) =>
        el(
          "div.split",
          { "aria-busy": String(slots.story?.loading) },
          story(state, answer),
          stage(state, answer),
        ),
      ),
      exported: told ? exported(state, told) : false,
    };
  },
};

/** @param {A.Story} told */
function glance({ flow: about, verdict, amendments }) {
  const said = [
    about.started_at && [time(about.started_at), " UTC"],
    duration(about.duration_seconds),
    plural(about.outcome_count, "outcome"),
    about.correlation_id ? el("code", {}, about.correlation_id) : "in no flow",
  ];
  const parts = said.filter(Boolean).map((part) => el("span.part", {}, part));
  return [
    about.result && resultPill(about.result),
    verdictPill(verdict),
    amendedPill(amendments ?? []),
    ...parts,
  ];
}

/** With an outcome selected, the export is its explanation. @param {State} state @param {A.Story} told @returns {Exported} */
function exported({ place }, told) {
  const flowName = shortId(told.flow.correlation_id ?? "");
  const { outcome } = told;
  const depth = place.all ? place.depth : DEPTH.most;
  const own =
    place.node && !place.from ? { start: outcome.outcome_id, direction: "both", depth } : {};
  return {
    name: place.node
      ? ["why", clip(nameOf(outcome), 40), outcome.status, flowName && `in ${flowName}`]
      : ["flow", flowName, clip(told.flow.summary ?? "", 50)],
    question: "story",
    formats: ["svg", "csv", "json", "mermaid", "prov"],
    fields: own,
  };
}

/** @param {State} state @param {A.Story} told */
function stage(state, told) {
  const { place, slots } = state;
  const svg = slots.story?.svg ?? "";
  const asTimeline = place.view === "timeline";
  const { cut, leftOut } = omissions(svg);
  const picture = {
    svg,
    label: "Graph of the flow",
    selected: told.outcome.outcome_id,
    choose: (/** @type {string} */ id) => go(selecting(place, told, id)),
  };
  // A picture of other outcomes starts afresh. One that has only grown keeps its place.
  const shape = { ids: told.subgraph_nodes[0]?.outcome_id, folded: told.folded.length > 0 };
  const key = encode({ ...shape, part: leftOut > 0 });
  const remarks = [
    !asTimeline && cut,
    !asTimeline &&
      leftOut > 0 && [
        `Only the surroundings of ${nameOf(told.outcome)} are drawn, without ${plural(leftOut, "other outcome")}. `,
        el("a.control", { href: linkWith({ whole: "1" }) }, "Draw all"),
      ],
    !asTimeline &&
      place.whole &&
      el("a.control", { href: linkWith({ whole: null }) }, "Draw only what is near"),
    told.crossings.length > 0 && [
      `Not followed: ${plural(told.crossings.length, "link")} leaving this flow. `,
      el("a.control", { href: linkWith({ all: "1" }) }, "Follow across flows"),
    ],
    told.placeholders.length > 0 &&
      `Without a row: ${plural(told.placeholders.length, "outcome")}.`,
    told.cyclic && "The links form a cycle.",
  ];
  return el(
    "section.stage",
    { "aria-label": asTimeline ? "Timeline" : "Graph" },
    controls(state, told),
    el(
      "p.remarks",
      {},
      remarks.filter(Boolean).map((remark) => el("span", {}, remark)),
    ),
    el("div.scene", {}, asTimeline ? timeline(place, told) : canvas(key, picture)),
    !asTimeline && legend(told),
    el(
      "button.peek.control",
      { onclick: () => document.querySelector(".story")?.scrollIntoView() },
      el("span", {}, told.sentences[0]),
      el("strong", {}, "Why? ↑"),
    ),
  );
}

/** @param {State} state @param {A.Story} told */
function controls({ place }, told) {
  /** @param {string} name @param {string} [view] */
  const tab = (name, view) =>
    el(
      "a",
      {
        href: linkWith({ view }),
        "aria-current": (place.view === "timeline") === Boolean(view) && "true",
      },
      name,
    );
  const { outcome_id: subject } = told.outcome;
  /** @param {string} direction */
  const trace = (direction) => go({ direction, from: direction && subject, node: subject });
  /** @param {{ target: HTMLInputElement }} event */
  const onchange = ({ target }) => target.reportValidity() && go({ depth: target.value });
  const depth = {
    type: "number",
    min: 0,
    max: DEPTH.most,
    value: place.depth ?? DEPTH.usual,
    onchange,
  };
  const from = place.from && place.direction && (told.names[place.from] ?? place.from);
  const start = nodesOf(told).get(place.from ?? "")?.correlation_id;
  const ownFlow =
    start && start !== told.flow.correlation_id ? { from: null, direction: null } : {};
  const hidden = told.folded.length;
  return el(
    "div.controls.control",
    {},
    el(
      "span.switch",
      { role: "group", "aria-label": "View" },
      tab("Graph"),
      tab("Timeline", "timeline"),
    ),
    select("Show", DIRECTIONS, (place.from && place.direction) || "", trace),
    from && el("span.faint", {}, `from ${clip(from, 30)}`),
    (from || place.all || place.depth) && el("label", {}, "Depth ", el("input", depth)),
    toggle("Across flows", place.all, (on) => go(on ? { all: "1" } : { all: null, ...ownFlow })),
    (hidden > 0 || place.plumbing) &&
      toggle(`Plumbing${hidden ? ` (${count(hidden)})` : ""}`, place.plumbing, (on) =>
        go({ plumbing: on && "1" }),
      ),
  );
}

/** @param {A.Story} told */
function legend(told) {
  const kinds = /** @type {const} */ (["declared", "observed", "inferred"]);
  return el(
    "p.legend",
    {},
    el("span.faint", {}, "Links"),
    kinds.map(evidenceMark),
    told.lit.length > 0 && el("span.evidence.lit", {}, "path of the violation"),
  );
}
