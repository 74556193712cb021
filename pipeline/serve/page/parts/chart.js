// Counts over time as bars, each of which may lead to its list.

import { el } from "../dom.js";
import { count, DAY, day, minute, plural } from "../words.js";

/** @typedef {{ start: number, end: number, value: number, href?: string }} Bar */
/** @typedef {{ name: string, noun: string, tone: string, bars: Bar[] }} Series */

const MOST_BARS = 120;
const TICKS = 5;
/** @type {Record<string, number>} */
const MOVES = { ArrowLeft: -1, ArrowRight: 1, Home: -MOST_BARS * 10, End: MOST_BARS * 10 };

/** One row for each series, since failures would vanish beside all flows. @param {Series[]} rows */
export function chart(...rows) {
  const bars = rows[0]?.bars ?? [];
  const width = Math.max(...bars.map((bar) => bar.end - bar.start));
  const when = width >= DAY ? day : minute;
  const every = Math.ceil(bars.length / TICKS);
  const ticks = bars.map((bar, at) =>
    el("span", {}, at % every === 0 && el("span", {}, when(bar.start))),
  );
  /** @param {Bar} bar */
  const period = ({ start, end }) =>
    width > DAY ? `${day(start)} to ${day(end - 1)}` : when(start);
  return el(
    "div.chart",
    {},
    rows.map((row) => series(row, period)),
    el("div.axis", { "aria-hidden": "true" }, ticks),
  );
}

/** @param {Series} row @param {(bar: Bar) => string} period */
function series({ name, noun, tone, bars }, period) {
  const most = Math.max(0, ...bars.map((bar) => bar.value));
  const first = bars.find((bar) => bar.value && bar.href);
  const drawn = bars.map((bar, at) => {
    const label = `${period(bar)}: ${plural(bar.value, noun)}`;
    const fill = bar.value > 0 && el("span", { style: { height: `${(100 * bar.value) / most}%` } });
    const tip = { "data-tip": label, class: at >= bars.length / 2 && "late" };
    if (!bar.value) return el("span.bar");
    if (!bar.href) return el("span.bar", { ...tip, role: "img", "aria-label": label }, fill);
    const link = { href: bar.href, "aria-label": label, tabindex: bar === first ? 0 : -1 };
    return el("a.bar", { ...tip, ...link }, fill);
  });
  return el(
    "div.series",
    { class: tone },
    el("p", {}, el("span", {}, name), el("span.faint", {}, most ? `peak ${count(most)}` : "none")),
    el("div.bars", { role: "group", "aria-label": `${name} over time`, onkeydown: move }, drawn),
  );
}

/** One stop for Tab, and arrows within. @param {KeyboardEvent & { currentTarget: HTMLElement }} event */
function move(event) {
  const by = MOVES[event.key];
  if (!by || event.altKey) return;
  event.preventDefault();
  const links = [...event.currentTarget.querySelectorAll("a")];
  const at = links.indexOf(/** @type {HTMLAnchorElement} */ (event.target)) + by;
  links[Math.min(Math.max(at, 0), links.length - 1)]?.focus();
}

/**
 * Bars without gaps from counts that have them. Past what a chart holds, the bars get wider.
 * @param {[start: number, value: number][]} counts
 * @param {number} step
 * @returns {Bar[]}
 */
export function evenly(counts, step) {
  if (!counts.length) return [];
  const starts = counts.map(([start]) => start).sort((a, b) => a - b);
  const [first = 0, last = 0] = [starts[0], starts.at(-1)];
  const width = step * Math.ceil(((last - first) / step + 1) / MOST_BARS);
  const length = Math.floor((last - first) / width) + 1;
  const bars = Array.from({ length }, (_, at) => {
    return { start: first + at * width, end: first + (at + 1) * width, value: 0 };
  });
  for (const [start, value] of counts) {
    const bar = bars[Math.floor((start - first) / width)];
    if (bar) bar.value += value;
  }
  return bars;
}
