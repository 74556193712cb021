"""The figures of one benchmark: each is measured several times, and they print as one table."""

import statistics
from collections import defaultdict
from collections.abc import Sequence


class Figures:
    def __init__(self) -> None:
        self.runs: defaultdict[str, list[float]] = defaultdict(list)
        self._beside: dict[str, Sequence[str]] = {}

    def add(self, name: str, value: float, *beside: str) -> None:
        """The table also gives its ratio to each of the figures `beside` it, run by run."""
        print(f"  {name}: {_number(value)}", flush=True)
        self.runs[name].append(value)
        self._beside[name] = beside

    def median(self, name: str) -> float:
        return statistics.median(self.runs[name])

    def table(self) -> str:
        """In Markdown, so that it can go into the manual as it is."""
        rows = [("Figure", "Median", "Range", "Ratio")]
        for name, values in self.runs.items():
            others = (other for other in self._beside[name] if other in self.runs)
            ratios = "; ".join(self._ratio(name, other) for other in others)
            spread = f"{_number(min(values))} to {_number(max(values))}"
            rows.append((name, _number(self.median(name)), spread, ratios))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [" | ".join(map(str.ljust, row, widths)) for row in rows]
        lines.insert(1, " | ".join("-" * width for width in widths))
        return "\n".join(f"| {line} |" for line in lines)

    def _ratio(self, name: str, other: str) -> str:
        each = [
            ours / theirs for ours, theirs in zip(self.runs[name], self.runs[other], strict=True)
        ]
        middle, yardstick = statistics.median(each), other.partition(" (")[0]
        return f"{middle:.2f} ({min(each):.2f} to {max(each):.2f}) of “{yardstick}”"


def _number(value: float) -> str:
    if value >= 1000:
        return f"{round(value, -2 if value >= 3000 else -1):,.0f}"
    return f"{value:.{0 if value >= 30 else 1}f}"
