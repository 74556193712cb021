// Which screen an address names.

import { flow } from "./flow/screen.js";
import { compare } from "./screens/compare.js";
import { escalation } from "./screens/escalation.js";
import { failures } from "./screens/failures.js";
import { flows } from "./screens/flows.js";
import { impact } from "./screens/impact.js";
import { overview } from "./screens/overview.js";
import { violations } from "./screens/violations.js";
import { waiting } from "./screens/waiting.js";

export const SECTIONS = {
  overview: "Overview",
  flows: "Flows",
  violations: "Violations",
  failures: "Failures",
  waiting: "Waiting",
  impact: "Impact",
  escalation: "Escalation",
};

const NAMED = [overview, flows, violations, failures, waiting, impact, compare, escalation];

/** @param {import("./place.js").Place} place @returns {import("./state.js").Screen} */
export const screenAt = (place) =>
  NAMED.find(({ name }) => name === place.view) ?? (place.flow || place.node ? flow : overview);
