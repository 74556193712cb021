// Shows the server's drawing. The browser scrolls it; this adds dragging, zoom and selection.

import { el, Widget } from "../dom.js";

/**
 * @typedef {object} Picture
 * @property {string} svg
 * @property {string} label
 * @property {string | undefined} selected
 * @property {(id: string) => void} choose
 */

const SCALE = { least: 0.05, readable: 0.95, largest: 1.1, most: 4 };
const STEP = 1.25;
const MARGIN = 24;
const DRAG = 4; // pixels, past which a press is no click
/** @type {Record<string, [number, number]>} */
const PANS = { ArrowLeft: [-60, 0], ArrowRight: [60, 0], ArrowUp: [0, -60], ArrowDown: [0, 60] };

/** XML cannot hold every id, so the drawing has them in hex. @param {string | undefined} hex */
const idOf = (hex = "") =>
  new TextDecoder("utf-8", { ignoreBOM: true }).decode(
    Uint8Array.from(hex.match(/../g) ?? [], (pair) => Number.parseInt(pair, 16)),
  );

/** @param {TouchList} touches */
function spread([a, b]) {
  if (!a || !b) return null;
  const [x, y] = [(a.clientX + b.clientX) / 2, (a.clientY + b.clientY) / 2];
  return { x, y, distance: Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY) };
}

class Canvas extends Widget {
  /** @type {Picture | undefined} */
  picture;
  #room = el("div.room", { tabindex: 0, role: "group" });
  /** @type {SVGSVGElement | undefined} */
  #svg;
  #scale = 1;
  #dragged = 0;
  #pinched = 0;

  connectedCallback() {
    if (this.#svg || !this.picture) return;
    /** @param {string} label @param {string} text @param {() => void} onclick */
    const button = (label, text, onclick) => el("button", { "aria-label": label, onclick }, text);
    const buttons = [
      button("Zoom in", "+", () => this.#zoom(STEP)),
      button("Zoom out", "−", () => this.#zoom(1 / STEP)),
      button("Fit", "Fit", () => this.#resize(this.#fitting())),
    ];
    this.append(this.#room, el("div.zoom.control", {}, buttons));
    this.#room.ariaLabel = `${this.picture.label}. Arrows pan, plus and minus zoom, 0 fits.`;
    this.#listen();
    this.#draw(this.picture);
    // Its size is known once all that stands around it is in place.
    queueMicrotask(() => {
      this.#resize(Math.max(this.#fitting(), SCALE.readable));
      this.#reveal(true);
    });
  }

  /** An update leaves the selected card where it was. @override @param {this} newer */
  adopt({ picture }) {
    const before = this.picture;
    this.picture = picture;
    if (!picture || !before) return;
    if (picture.svg !== before.svg) {
      const was = this.#card(picture.selected)?.getBoundingClientRect();
      const focused = this.#cards().find((card) => card === document.activeElement);
      this.#draw(picture);
      const is = this.#card(picture.selected)?.getBoundingClientRect();
      if (was && is) this.#room.scrollBy(is.x - was.x, is.y - was.y);
      if (focused)
        (this.#card(idOf(focused.dataset.id)) ?? this.#room).focus({ preventScroll: true });
    }
    if (picture.selected !== before.selected) {
      this.#mark(picture);
      queueMicrotask(() => this.#reveal(false));
    }
  }

  /** @returns {SVGElement[]} */
  #cards = () => [...this.#room.querySelectorAll("g")].filter((group) => group.matches(".card"));

  /** @param {string | undefined} id */
  #card = (id) => this.#cards().find((card) => idOf(card.dataset.id) === id);

  /** @param {Picture} picture */
  #draw(picture) {
    const parsed = new DOMParser().parseFromString(picture.svg, "image/svg+xml");
    this.#svg = parsed.querySelector("svg") ?? undefined;
    if (!this.#svg) return;
    this.#resize(this.#scale);
    this.#room.replaceChildren(this.#svg);
    for (const card of this.#cards()) {
      card.setAttribute("tabindex", "0");
      card.setAttribute("role", "button");
    }
    this.#mark(picture);
  }

  /** @param {Picture} picture */
  #mark({ selected }) {
    for (const group of this.#room.querySelectorAll("g")) {
      const { id, source, target } = group.dataset;
      if (id) group.ariaPressed = String(idOf(id) === selected);
      if (source)
        group.classList.toggle("near", [source, target].map(idOf).includes(selected ?? ""));
    }
  }

  #fitting() {
    const { width = 1, height = 1 } = this.#svg?.viewBox.baseVal ?? {};
    return Math.min(SCALE.largest, this.clientWidth / width, this.clientHeight / height);
  }

  /** @param {number} scale */
  #resize(scale) {
    this.#scale = scale;
    const { width = 0, height = 0 } = this.#svg?.viewBox.baseVal ?? {};
    Object.assign(this.#svg?.style ?? {}, {
      width: `${Math.floor(width * scale)}px`,
      height: `${Math.floor(height * scale)}px`,
    });
  }

  /** Keeps that point of the window in its place. @param {number} factor @param {{x: number, y: number}} [at] */
  #zoom(factor, at) {
    if (!this.#svg) return;
    const [room, was] = [this.getBoundingClientRect(), this.#svg.getBoundingClientRect()];
    const { x, y } = at ?? { x: room.x + room.width / 2, y: room.y + room.height / 2 };
    const least = Math.min(SCALE.least, this.#scale);
    this.#resize(Math.min(SCALE.most, Math.max(least, this.#scale * factor)));
    const is = this.#svg.getBoundingClientRect();
    this.#room.scrollBy(
      is.x + ((x - was.x) / was.width) * is.width - x,
      is.y + ((y - was.y) / was.height) * is.height - y,
    );
  }

  /** Low in the room, since its causes are above it. @param {boolean} always */
  #reveal(always) {
    const card = this.#card(this.picture?.selected) ?? (always ? this.#cards()[0] : undefined);
    const [box, room] = [card?.getBoundingClientRect(), this.#room.getBoundingClientRect()];
    if (!box) return;
    const inside =
      box.left >= room.left &&
      box.right <= room.right &&
      box.top >= room.top &&
      box.bottom <= room.bottom;
    if (inside && !always) return;
    const lit = this.#cards().filter((one) => one.matches(".lit"));
    const sides = [box, ...lit.map((one) => one.getBoundingClientRect())].flatMap((b) => [
      b.left,
      b.right,
    ]);
    const [left, right] = [Math.min(...sides), Math.max(...sides)];
    const middle = right - left < room.width - MARGIN ? (left + right) / 2 : box.x + box.width / 2;
    this.#room.scrollBy(middle - room.x - room.width / 2, box.y - room.y - 0.72 * room.height);
  }

  #listen() {
    const room = this.#room;
    /** @param {Event} event */
    const choose = ({ target }) => {
      const card = this.#cards().find((one) => target instanceof Node && one.contains(target));
      if (card) this.picture?.choose(idOf(card.dataset.id));
      return card;
    };
    room.onpointerdown = () => {
      this.#dragged = 0;
    };
    room.onpointermove = (event) => {
      if (event.pointerType !== "mouse" || event.buttons !== 1) return;
      this.#dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
      if (this.#dragged > DRAG) room.setPointerCapture(event.pointerId);
      room.scrollBy(-event.movementX, -event.movementY);
    };
    room.onclick = (event) => this.#dragged <= DRAG && choose(event);
    // A touchpad's pinch comes as a wheel with Ctrl.
    room.onwheel = (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.#zoom(Math.exp(-Math.max(-40, Math.min(40, event.deltaY)) / 150), event);
    };
    for (const type of /** @type {const} */ (["touchstart", "touchmove"])) {
      room.addEventListener(type, (event) => this.#pinch(event), { passive: false });
    }
    room.onkeydown = (event) => {
      const pan = PANS[event.key];
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      if (pan) room.scrollBy(...pan);
      else if (["+", "="].includes(event.key)) this.#zoom(STEP);
      else if (event.key === "-") this.#zoom(1 / STEP);
      else if (event.key === "0") this.#resize(this.#fitting());
      else if (!["Enter", " "].includes(event.key) || !choose(event)) return;
      event.preventDefault();
    };
  }

  /** @param {TouchEvent} event */
  #pinch(event) {
    const fingers = spread(event.touches);
    if (!fingers) return;
    if (event.cancelable) event.preventDefault();
    if (event.type === "touchmove" && this.#pinched)
      this.#zoom(fingers.distance / this.#pinched, fingers);
    this.#pinched = fingers.distance;
  }
}
customElements.define("lineage-canvas", Canvas);

/** @param {string} key Under another key it starts afresh. @param {Picture} picture */
export const canvas = (key, picture) =>
  Object.assign(el("lineage-canvas", { "data-key": key }), { picture });

/** What the drawing says that it left out. @param {string} svg */
export function omissions(svg) {
  const head = svg.slice(0, svg.indexOf(">"));
  return {
    cut: head.match(/data-cut="([^"]*)"/)?.[1] ?? "",
    leftOut: Number(head.match(/data-left-out="(\d+)"/)?.[1] ?? 0),
  };
}
