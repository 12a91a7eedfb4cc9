"""Axes and lines for the templates beside this file to draw."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    """Lines, with places from 0 to 1 on both axes."""

    title: str
    x_label: str
    lines: dict[str, Points]
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]
    marker: float | None

    @classmethod
    def of(
        cls,
        title: str,
        x_label: str,
        lines: Mapping[str, Points],
        formats: tuple[str, str],
        marker: float | None,
    ) -> Chart:
        xs, ys = zip(*(point for line in lines.values() for point in line), strict=True)
        axes = round_numbers(0, max(xs), whole=formats[0] == "g"), round_numbers(min(ys), max(ys))

        def place(value: float, axis: int) -> float:
            return (value - axes[axis][0]) / (axes[axis][-1] - axes[axis][0])

        placed: dict[str, Points] = {
            name: [(place(x, 0), place(y, 1)) for x, y in line] for name, line in lines.items() if line
        }
        x_ticks, y_ticks = ({format(tick, formats[i]): place(tick, i) for tick in axes[i]} for i in (0, 1))
        return cls(title, x_label, placed, x_ticks, y_ticks, None if marker is None else place(marker, 0))


def rendered(file: str, /, **values: object) -> str:
    template = Path(__file__).with_name(f"{file}.jinja").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return str(page.render(values))


def round_numbers(low: float, high: float, *, whole: bool = False) -> list[float]:
    """About five evenly spaced ticks that span the range."""
    low = max(min(0.0, low), min(low, high - 0.04))
    rough = max((high - low) / 5, 1 if whole else 0.01)
    step = next(s for m in (1, 2, 5, 10) if (s := m * 10.0 ** math.floor(math.log10(rough))) >= rough - 1e-12)
    first = math.floor(low / step + 1e-9)
    return [tick * step for tick in range(first, max(first + 1, math.ceil(high / step - 1e-9)) + 1)]
