// Whether each agent's escalations would reach someone who decides.

import { el } from "../dom.js";
import { canvas, omissions } from "../parts/canvas.js";
import { dated } from "../parts/period.js";
import { answered, faint, listed, nothing, pill } from "../parts/pieces.js";
import { go, linkWith } from "../place.js";
import { moment, plural } from "../words.js";

/** @import * as A from "answers" */
/** @import { Screen } from "../state.js" */

// The worst first.
const TONES = { broken: "failure", sound: "unknown", walked: "success", terminal: "success" };

/** @type {Screen} */
export const escalation = {
  name: "escalation",
  section: "escalation",
  asks: () => ({ escalation: {} }),
  show({ place, slots }) {
    const { svg = "", answer } = slots.escalation ?? {};
    const choose = (/** @type {string} */ node) => go({ node });
    const picture = { svg, label: "Map of escalations", selected: place.node, choose };
    /** @param {A.Escalation} found */
    const split = (found) =>
      el(
        "div.split",
        {},
        el("div.story-room", {}, agents(found, place.node)),
        el(
          "section.stage",
          { "aria-label": "Map" },
          el("p.remarks", {}, omissions(svg).cut),
          el("div.scene", {}, canvas("map", picture)),
        ),
      );
    const none = nothing(
      "This tenant has no registered agents, and none that escalated to another.",
    );
    return {
      title: "Escalation paths",
      lead:
        Boolean(answer?.agents.length) &&
        `A path is sound if it reaches ${answer?.terminals.join(" or ")}.`,
      body: answered(slots.escalation, (found) =>
        found.agents.length || found.hops.length ? split(found) : none,
      ),
      exported: {
        name: ["escalation paths", dated({})],
        question: "escalation",
        formats: ["svg", "json"],
      },
    };
  },
};

/** @param {A.Escalation} found @param {string | undefined} selected */
function agents(found, selected) {
  const order = Object.keys(TONES);
  const paths = found.agents
    .filter((agent) => !selected || agent.agent_id === selected)
    .sort((a, b) => order.indexOf(a.state) - order.indexOf(b.state))
    .map(({ agent_id, name, state, problem, path }) => [
      el(
        "p.row",
        {},
        pill(TONES[state], problem ?? (state === "sound" ? "never walked" : state)),
        el("a", { href: linkWith({ node: agent_id }) }, name ?? agent_id),
      ),
      path.length > 1 && faint(path.join(" → ")),
    ]);
  const undeclared = found.undeclared
    .filter((hop) => !selected || [hop.source, hop.target].includes(selected))
    .map((hop) => [
      el("p", {}, `${hop.source} → ${hop.target}`),
      faint(
        plural(hop.observed_count, "time"),
        hop.last_observed_at && `, last at ${moment(hop.last_observed_at)}`,
      ),
    ]);
  return el(
    "article.story",
    { tabindex: 0, "aria-label": "Agents" },
    el(
      "p.kicker",
      {},
      selected && el("a.control", { href: linkWith({ node: null }) }, "All agents"),
    ),
    el("h2", {}, selected ?? "Agents"),
    paths.length ? listed(paths, 12) : faint("Not in the registry."),
    el(
      "section",
      {},
      el("h3", {}, "Escalations that nobody declared"),
      undeclared.length ? listed(undeclared) : faint("None."),
    ),
  );
}
