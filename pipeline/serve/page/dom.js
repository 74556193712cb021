// Builds elements, and brings the page in line with them. Every text becomes a text node, so
// nothing that a user wrote can become markup.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | readonly Leaf[] | readonly (Leaf | readonly Leaf[])[]} Child */
/** @typedef {string | number | boolean | null | undefined} Value */
/** @typedef {Record<string, Value | ((event: any) => unknown) | Record<string, string>>} Given */

const HANDLERS = /** @type {const} */ (["onclick", "onchange", "oninput", "onsubmit", "onkeydown"]);
// Control characters other than tab and line feed, and those that reorder a line.
const UNSAFE = /[^\t\n\P{Cc}]|[\u2028-\u202e\u2066-\u2069]/gu;

/** @param {unknown} text */
export function plain(text) {
  return String(text).replace(UNSAFE, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/**
 * A child that is left out stays as an empty text, so that its neighbours keep their places.
 * @param {string} tag With its classes, such as `p.faint`.
 * @param {Given} given Attributes, handlers, and `style` as an object.
 * @param {Child[]} children
 */
export function el(tag, given = {}, ...children) {
  const [name = "", ...classes] = tag.split(".");
  const element = document.createElement(name);
  for (const [key, value] of Object.entries(given)) {
    if (typeof value === "function") Object.assign(element, { [key]: value });
    else if (value && typeof value === "object") Object.assign(element.style, value);
    else if (value === true) element.setAttribute(key, "");
    else if (value || value === 0) element.setAttribute(key, String(value));
  }
  element.classList.add(...classes);
  for (const child of /** @type {Leaf[]} */ (children.flat(2))) {
    element.append(child instanceof Node ? child : plain(child || child === 0 ? child : ""));
  }
  return element;
}

/** An element that keeps its own content, and takes over what a newer one was given. */
export class Widget extends HTMLElement {
  /** @param {this} _newer */
  adopt(_newer) {}
}

/**
 * Changes only what differs, so focus, scrolling, typed text and unfolded lists survive an update.
 * @param {Node} shown
 * @param {Node} wanted
 */
export function morph(shown, wanted) {
  if (!(shown instanceof HTMLElement && wanted instanceof HTMLElement)) {
    if (shown.nodeValue !== wanted.nodeValue) shown.nodeValue = wanted.nodeValue;
    return;
  }
  if (shown instanceof Widget && wanted instanceof Widget) return shown.adopt(wanted);
  morphState(shown, wanted);
  for (const name of new Set([...shown.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (name === "style") shown.style.cssText = wanted.style.cssText;
    else if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  for (const name of HANDLERS) Object.assign(shown, { [name]: wanted[name] });
  const chosen = wanted instanceof HTMLSelectElement ? wanted.value : "";
  morphChildren(shown, [...wanted.childNodes]);
  if (shown instanceof HTMLSelectElement && shown.value !== chosen) shown.value = chosen;
}

/** @param {HTMLElement} shown @param {HTMLElement} wanted */
function morphState(shown, wanted) {
  if (!(shown instanceof HTMLInputElement && wanted instanceof HTMLInputElement)) return;
  shown.checked = wanted.checked;
  if (shown.defaultValue !== wanted.defaultValue && shown.value !== wanted.value) {
    shown.value = wanted.value;
  }
}

/** @param {Node | undefined} node */
const keyOf = (node) => (node instanceof HTMLElement ? node.dataset.key : undefined);

/** @param {HTMLElement} parent @param {ChildNode[]} wanted */
function morphChildren(parent, wanted) {
  const keys = new Set(wanted.map(keyOf));
  const kept = new Map();
  for (const child of [...parent.childNodes]) {
    if (keyOf(child) && keys.has(keyOf(child))) kept.set(keyOf(child), child);
    else if (keyOf(child)) child.remove();
  }
  /** @type {ChildNode | null} */
  let here = parent.firstChild;
  for (const child of wanted) {
    const key = keyOf(child);
    const free = here && !keyOf(here) && !key ? here : null;
    /** @type {ChildNode | undefined} */
    const match = key ? kept.get(key) : free?.nodeName === child.nodeName ? free : undefined;
    kept.delete(key);
    if (match) morph(match, child);
    else if (free) free.replaceWith(child);
    const placed = match ?? child;
    if (!free && placed !== here) parent.insertBefore(placed, here);
    here = placed.nextSibling;
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}
