"""Draws cards and arrows as SVG. The page shows the same picture, in its own colours."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from textwrap import wrap
from typing import Literal
from xml.etree.ElementTree import Element, SubElement, tostring

from rich.cells import cell_len, set_cell_size

from pipeline.audit.exports.layout import CARD_HEIGHT, CARD_WIDTH, Point, lay_out
from pipeline.text import plain

MOST_CARDS = 1_500
MOST_ARROWS = 5_000
# Line and fill.
TONES = {
    "success": ("#1a7f4b", "#eefaf2"),
    "failure": ("#c62f3a", "#fef0f0"),
    "denial": ("#a15c00", "#fff6e3"),
    "unfinished": ("#2b5fc7", "#edf1ff"),
    "paused": ("#2b5fc7", "#edf1ff"),
    "unknown": ("#5b6678", "#f5f6f8"),
    "absent": ("#5b6678", "#ffffff"),
}
ARROWS = {"plain": "#7b8698", "policy": "#a15c00", "escalation": "#7446c9", "lit": "#c62f3a"}
Stroke = Literal["solid", "dashed", "dotted"]
_DASHES: dict[Stroke, str] = {"solid": "none", "dashed": "7 5", "dotted": "1 5"}
_LOW_CARD = 48  # where none has a foot
_CAPTION_CHARACTERS = 110
_INK, _FAINT, _MARGIN, _LINE = "#1b2230", "#566173", 24, 18


@dataclass(frozen=True)
class Card:
    id: str
    title: str
    badge: str
    body: str
    foot: str
    tone: str
    lit: bool = False
    more: int = 0  # its neighbours that are not drawn


@dataclass(frozen=True)
class Arrow:
    source: str
    target: str
    label: str
    tone: str = "plain"
    stroke: Stroke = "solid"


def draw(
    cards: Sequence[Card], arrows: Sequence[Arrow], caption: Sequence[str], left_out: int = 0
) -> str:
    """Of too many cards it draws the first, and says so in the caption and in `data-cut`."""
    shown = {card.id: card for card in cards[:MOST_CARDS]}
    between = [a for a in arrows if a.source in shown and a.target in shown][:MOST_ARROWS]
    cut = ""
    if len(shown) < len(cards) or len(between) < len(arrows):
        cut = (
            f"Drawn: {len(shown):,} of {len(cards):,} nodes, "
            f"and {len(between):,} of {len(arrows):,} links."
        )
    said = (*caption, cut) if caption else ()
    lines = [line for text in said for line in wrap(plain(text), _CAPTION_CHARACTERS)]
    tall = CARD_HEIGHT if any(card.foot for card in shown.values()) else _LOW_CARD
    layout = lay_out(list(shown), [(a.source, a.target, _label_width(a)) for a in between], tall)
    width = max([layout.width, *(6.6 * cell_len(line) for line in lines)]) + 2 * _MARGIN
    height = layout.height + 2 * _MARGIN + (_LINE * (len(lines) + 1) if lines else 0)

    svg = Element("svg", xmlns="http://www.w3.org/2000/svg")
    _set(svg, width=width, height=height, viewBox=f"0 0 {width:.0f} {height:.0f}", data_cut=cut)
    _set(svg, font_family="system-ui, 'Segoe UI', Helvetica, Arial, sans-serif", font_size=12)
    _set(svg, data_left_out=left_out)
    definitions = SubElement(svg, "defs")
    for tone, colour in ARROWS.items():
        marker = _add(definitions, "marker", id=f"tip-{tone}", viewBox="0 0 10 10", refX=9, refY=5)
        _set(marker, markerWidth=9, markerHeight=9, markerUnits="userSpaceOnUse", orient="auto")
        _add(marker, "path", d="M0 0L10 5L0 10z", fill=colour, class_=f"tip {tone}")
    _add(svg, "rect", width="100%", height="100%", fill="#ffffff", class_="paper")
    scene = _add(svg, "g", transform=f"translate({_MARGIN} {_MARGIN})")
    routed = zip(between, layout.routes, layout.labels, strict=True)
    for arrow, route, label in sorted(routed, key=lambda one: one[0].tone == "lit"):
        path = _curve(route, tall) if route else _loop(layout.centres[arrow.source], label, tall)
        _arrow(scene, arrow, path, label)
    # In the order of reading, which is also that of the Tab key.
    for card in sorted(shown.values(), key=lambda card: layout.centres[card.id][::-1]):
        _card(scene, card, layout.centres[card.id], tall)
    for number, line in enumerate(lines, 2):
        _add(scene, "text", line, y=layout.height + number * _LINE, fill=_FAINT)
    return tostring(svg, encoding="unicode") + "\n"


def _card(parent: Element, card: Card, centre: Point, height: float) -> None:
    line, fill = TONES[card.tone]
    x, y = centre[0] - CARD_WIDTH / 2, centre[1] - height / 2
    classes = f"card {card.tone}{' lit' * card.lit}"
    group = _add(parent, "g", transform=f"translate({x:.1f} {y:.1f})", class_=classes)
    _set(group, data_id=card.id.encode().hex())  # XML cannot hold every id as it is
    _add(group, "title", " · ".join(filter(None, (card.title, card.badge, card.body, card.foot))))
    box = _add(group, "rect", width=CARD_WIDTH, height=height, rx=8, fill=fill, stroke=line)
    if card.tone == "absent":
        _set(box, stroke_dasharray="4 4")
    if card.lit:
        _set(box, stroke=ARROWS["lit"], stroke_width=2)
    # Clipped as well as shortened, since no count of characters suits every font.
    words = _add(group, "svg", width=CARD_WIDTH - 6, height=height)
    badge, more = _fit(card.badge, 12), f"+{card.more:,} more" * bool(card.more)
    wide = sum(letter.isupper() or letter in "mw" for letter in card.title[:26])
    title = _fit_name(card.title, 26 - cell_len(badge) - wide // 3)
    _add(words, "text", title, x=12, y=20, fill=_INK, font_size=13.5, font_weight=600, class_="ink")
    for text, y, colour, name in (badge, 20, line, "badge"), (more, 38, _FAINT, "more"):
        aside = _add(words, "text", text, x=CARD_WIDTH - 12, y=y, fill=colour, class_=name)
        _set(aside, text_anchor="end", font_weight=600)
    _add(words, "text", _fit(card.body, 32 - len(more)), x=12, y=38, fill=_INK, class_="body")
    _add(words, "text", _fit(card.foot, 34), x=12, y=56, fill=_FAINT, font_size=11, class_="body")


def _arrow(parent: Element, arrow: Arrow, path: str, label: Point) -> None:
    colour, width = ARROWS[arrow.tone], _label_width(arrow)
    group = _add(parent, "g", class_=f"arrow {arrow.tone} {arrow.stroke}")
    _set(group, data_source=arrow.source.encode().hex(), data_target=arrow.target.encode().hex())
    line = _add(group, "path", d=path, fill="none", stroke=colour, stroke_linecap="round")
    _set(line, stroke_width=3 if arrow.tone == "lit" else 1.5)
    _set(line, stroke_dasharray=_DASHES[arrow.stroke], marker_end=f"url(#tip-{arrow.tone})")
    x, y = label[0], label[1] - 3
    _add(group, "rect", x=x - width / 2, y=y - 7, width=width, height=14, rx=7, fill="#ffffff")
    text = _add(group, "text", arrow.label, x=x, y=y + 4, text_anchor="middle", font_size=11.5)
    _set(text, fill=_FAINT if arrow.tone == "plain" else colour)


def _curve(route: list[Point], card_height: float) -> str:
    """From the edge of one card to the edge of the other, upright at each stop."""
    down = card_height / 2 if route[0][1] < route[-1][1] else -card_height / 2
    x, y = _port(route[-1], route[-2], -down)
    points = [_port(route[0], route[1], down)]
    for number, (across, level) in enumerate(route[1:-1]):
        # Every other stop lies between cards, which it passes straight.
        points += (
            [(across, level - down), (across, level + down)] if number % 2 else [(across, level)]
        )
    points += [(x, y - down / 4), (x, y)]  # straight, so that the tip sits in line
    bends = (
        f"C{x1:.1f} {(y1 + y2) / 2:.1f} {x2:.1f} {(y1 + y2) / 2:.1f} {x2:.1f} {y2:.1f}"
        for (x1, y1), (x2, y2) in pairwise(points)
    )
    return f"M{points[0][0]:.1f} {points[0][1]:.1f}" + "".join(bends)


def _port(centre: Point, toward: Point, down: float) -> Point:
    reach = CARD_WIDTH / 2 - 20
    aside = toward[0] - centre[0]
    return centre[0] + reach * aside / (abs(aside) + reach), centre[1] + down


def _loop(centre: Point, label: Point, card_height: float) -> str:
    (x, y), (far_x, far_y) = _port(centre, label, card_height / 2), label
    bends = f"{far_x - 40:.1f} {far_y + 8:.1f} {far_x + 40:.1f} {far_y + 8:.1f}"
    return f"M{x - 12:.1f} {y:.1f}C{bends} {x + 12:.1f} {y:.1f}"


def _label_width(arrow: Arrow) -> float:
    return 6.4 * len(arrow.label) + 8


def _fit(text: str, cells: int) -> str:
    text = plain(text[: 4 * cells])
    return text if cell_len(text) <= cells else set_cell_size(text, cells - 1).rstrip() + "…"


def _fit_name(name: str, cells: int) -> str:
    """Long names often differ only at their ends."""
    if cell_len(plain(name)) <= cells:
        return name
    end = _fit(plain(name)[::-1], cells // 2 + 1)[:-1][::-1]
    return _fit(name, cells - cell_len(end)) + end


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    element = SubElement(parent, tag)
    element.text = text and plain(text)
    _set(element, **attributes)
    return element


def _set(element: Element, **attributes: object) -> None:
    for name, value in attributes.items():
        text = f"{value:.1f}" if isinstance(value, float) else str(value)
        element.set(name.rstrip("_").replace("_", "-"), text)
