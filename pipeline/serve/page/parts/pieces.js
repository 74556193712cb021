// The small parts that several screens share.

import { el } from "../dom.js";
import { linkWith } from "../place.js";
import { count, iso, moment, shortId } from "../words.js";

/** @import * as A from "answers" */
/** @import { Child } from "../dom.js" */
/** @import { Place } from "../place.js" */
/** @import { Slot } from "../state.js" */

const RESULT_TONES = {
  finished: "success",
  recovered: "denial",
  failed: "failure",
  waiting: "paused",
  unfinished: "unfinished",
};
export const VERDICT_TONES = { violation: "failure", cannot_tell: "unknown", clean: "success" };
export const EVIDENCE = {
  declared: "Whoever recorded it says so.",
  observed: "The same call, message or value was seen on both sides.",
  inferred: "Only the order of the steps suggests it.",
};

/** @param {string} tone @param {string} text */
export const pill = (tone, text) => el("span.pill", { class: tone }, text);

/** @param {Pick<A.Node, "result" | "status"> & { placeholder?: boolean }} node */
export const statusPill = (node) =>
  node.placeholder ? pill("absent", "no row") : pill(node.result, node.status ?? "no status");

/** @param {A.Flow["result"]} result */
export const resultPill = (result) => pill(RESULT_TONES[result], result);

/** @param {A.Story["verdict"]} verdict */
export const verdictPill = (verdict) =>
  el(
    "span.pill.verdict",
    { class: `${VERDICT_TONES[verdict]} ${verdict}` },
    verdict.replace("_", " "),
  );

/** @param {A.Edge["evidence"]} evidence */
export const evidenceMark = (evidence) =>
  el("span.evidence", { class: evidence, title: EVIDENCE[evidence] }, evidence);

/** @param {Child[]} text */
export const faint = (...text) => el("p.faint", {}, ...text);

/** @param {Child[]} text */
export const nothing = (...text) => el("p.nothing", {}, ...text);

/** The server writes commands between backticks. @param {string} text */
export const remedy = (text) =>
  faint(text.split("`").map((part, at) => (at % 2 ? el("code", {}, part) : part)));

/** @param {string | null} when */
export const time = (when) =>
  when && el("time", { datetime: iso(when), title: moment(when) }, moment(when).slice(0, -4));

/** @param {string} words */
export const loading = (words = "Loading…") => el("p.nothing.loading", { role: "status" }, words);

/**
 * An answer, or that it is on its way. A failure is told above the screen.
 * @template T
 * @param {Slot<T> | undefined} slot
 * @param {(answer: T) => Child} show
 */
export function answered(slot, show) {
  if (slot?.answer) return el("div.answer", {}, show(slot.answer));
  return slot?.error ? nothing("Nothing can be shown.") : loading();
}

/** @param {string} title @param {Child} content @param {Child} [aside] */
export const panel = (title, content, aside) =>
  el("section.box.panel", {}, el("div.panel-head", {}, el("h2", {}, title), aside), content);

/**
 * The first few, and the others one click away.
 * @param {Child[]} items
 * @param {number} first
 */
export function listed(items, first = 8) {
  /** @param {Child[]} some */
  const list = (some) =>
    el(
      "ul.items",
      {},
      some.map((item) => el("li", {}, item)),
    );
  if (items.length <= first + 1) return el("div", {}, list(items));
  const more = el("summary.continues", {}, `Show ${count(items.length - first)} more`);
  return el(
    "div",
    {},
    list(items.slice(0, first)),
    el("details.rest", {}, more, list(items.slice(first))),
  );
}

/** @param {[string, Child][]} pairs */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value);
  return el(
    "dl",
    {},
    known.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]),
  );
}

/**
 * @template T
 * @typedef {[heading: string, cell: (item: T) => Child, kind?: "number" | "bare"]} Column
 * On a narrow screen each cell but a bare one gets its heading beside it.
 */

/** @type {Column<{ correlation_id: string | null }>} */
export const FLOW_COLUMN = ["Flow", ({ correlation_id: id }) => id && el("code", {}, shortId(id))];

/** @param {string | null} text */
export const clipped = (text) => text && el("span.clipped", {}, text);

/**
 * A click anywhere in a row follows its first link.
 * @template T
 * @param {readonly T[]} items
 * @param {(item: T) => string} key
 * @param {Column<T>[]} columns
 */
export function table(items, key, columns) {
  /** @param {MouseEvent & { currentTarget: HTMLElement, target: HTMLElement }} event */
  const onclick = ({ currentTarget, target }) => {
    if (!target.closest("a") && getSelection()?.isCollapsed)
      currentTarget.querySelector("a")?.click();
  };
  /** @param {T} item */
  const row = (item) =>
    el(
      "tr",
      { "data-key": key(item), onclick },
      columns.map(([heading, cell, kind]) =>
        el("td", { class: kind, "data-label": heading }, cell(item)),
      ),
    );
  const headings = columns.map(([heading, , kind]) =>
    el("th", { class: kind, scope: "col" }, heading),
  );
  return el("table", {}, el("thead", {}, el("tr", {}, headings)), el("tbody", {}, items.map(row)));
}

/** @param {string} href @param {string} title @param {Child} [below] */
export const entry = (href, title, below) =>
  el("div.entry", {}, el("a", { href }, title), below && el("span.faint", {}, below));

/** @param {Place} place @param {{ next_cursor: string | null }} page @param {string} onward */
export function pager(place, { next_cursor }, onward) {
  if (!place.cursor && !next_cursor) return null;
  return el(
    "p.pager",
    {},
    el("span.faint", {}, next_cursor ? "There are more than these." : "These are the last."),
    place.cursor && el("a.button.control", { href: linkWith({}) }, "First page"),
    next_cursor && el("a.button.control", { href: linkWith({ cursor: next_cursor }) }, onward),
  );
}

/**
 * @param {string} label
 * @param {Record<string, string> | [string, string][]} options Their texts, by value.
 * @param {string} value
 * @param {(value: string) => void} choose
 */
export function select(label, options, value, choose) {
  /** @param {{ target: HTMLSelectElement }} event */
  const onchange = ({ target }) => choose(target.value);
  const pairs = Array.isArray(options) ? options : Object.entries(options);
  return el(
    "select",
    { "aria-label": label, onchange },
    pairs.map(([own, text]) => el("option", { value: own || true, selected: own === value }, text)),
  );
}

/** @param {string} label @param {unknown} checked @param {(checked: boolean) => void} set */
export function toggle(label, checked, set) {
  /** @param {{ target: HTMLInputElement }} event */
  const onchange = ({ target }) => set(target.checked);
  const box = el("input", { type: "checkbox", checked: Boolean(checked), onchange });
  return el("label.toggle", {}, box, label);
}

/** @param {string} tag @param {(typed: Record<string, string>) => void} submit @param {Child[]} content */
export function form(tag, submit, ...content) {
  /** @param {SubmitEvent & { currentTarget: HTMLFormElement }} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const typed = [...new FormData(event.currentTarget)];
    submit(Object.fromEntries(typed.map(([name, value]) => [name, String(value).trim()])));
  };
  return el(tag, { onsubmit }, ...content);
}
