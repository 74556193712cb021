// What is on the screen is named by the address, so each view has a link.

/** @typedef {Record<string, string | undefined>} Place */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Fields */

// The one field that may be repeated. Within a place its values are lines.
const REPEATED = "where";

/** @returns {Place} */
export function readPlace() {
  const given = new URLSearchParams(location.hash.slice(1));
  return { ...Object.fromEntries(given), [REPEATED]: given.getAll(REPEATED).join("\n") };
}

/** @param {Fields} fields */
export function encode(fields) {
  const pairs = Object.entries(fields)
    .filter(([, value]) => value)
    .flatMap(([name, value]) =>
      (name === REPEATED ? String(value).split("\n") : [String(value)]).map((one) => [name, one]),
    );
  return String(new URLSearchParams(pairs));
}

/** @param {Fields} fields */
export const linkTo = (fields) => `#${encode(fields)}`;

/** A link to this screen with other fields, from its first page. @param {Fields} changes */
export const linkWith = (changes) => linkTo({ ...readPlace(), cursor: null, ...changes });

/** @param {Fields} changes */
export function go(changes) {
  location.hash = linkWith(changes);
}

/** The same, but Back skips it. @param {Fields} changes */
export function amend(changes) {
  history.replaceState(history.state, "", linkWith(changes));
  dispatchEvent(new Event("hashchange"));
}

/** @param {Place} place @param {readonly string[]} names @returns {Place} */
export const pick = (place, ...names) => Object.fromEntries(names.map((n) => [n, place[n]]));

/** @param {{ correlation_id: string | null, outcome_id: string | null }} outcome */
export const linkToOutcome = (outcome) =>
  linkTo({ flow: outcome.correlation_id, node: outcome.outcome_id });
