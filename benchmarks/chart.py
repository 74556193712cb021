"""Draws the rates of `make bench ARGS="--json FILE"` as an SVG, on standard output."""

import argparse
import json
import statistics
from pathlib import Path

_OTHERS = ("ceiling", "official connector", "row by row")
_LEFT, _BARS, _RIGHT, _ROW, _TOP = 160, 440, 70, 26, 40


def draw(figures: dict[str, list[float]]) -> str:
    """A bar for each median, and a line for its range. Ours are blue."""
    rates = {name: runs for name, runs in figures.items() if "(" not in name}
    scale = _BARS / max(map(max, rates.values()))
    width, height = _LEFT + _BARS + _RIGHT, _TOP + _ROW * len(rates) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        'font-family="sans-serif" font-size="13" role="img">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        f'<text x="{_LEFT}" y="22" font-weight="bold">Events per second: median and range</text>',
    ]
    for row, name in enumerate(sorted(rates, key=lambda name: -statistics.median(rates[name]))):
        y, median = _TOP + row * _ROW, statistics.median(rates[name])
        low, high = (_LEFT + end(rates[name]) * scale for end in (min, max))
        colour = "#a8b0b9" if name in _OTHERS else "#5b9bd5"
        parts += [
            f'<text x="{_LEFT - 8}" y="{y + 14}" text-anchor="end">{name}</text>',
            f'<rect x="{_LEFT}" y="{y}" width="{median * scale:.0f}" height="18" fill="{colour}"/>',
            f'<path d="M{low:.0f} {y + 9}H{high:.0f}" stroke="black"/>',
            f'<text x="{high + 6:.0f}" y="{y + 14}">{median:,.0f}</text>',
        ]
    return "\n".join([*parts, "</svg>"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    print(draw(json.loads(parser.parse_args().figures.read_text())))


if __name__ == "__main__":
    main()
