"""Every student beside the teacher, as a table and as a plot."""

import math
from dataclasses import dataclass
from io import StringIO

from rich import box
from rich.console import Console
from rich.table import Column, Table

from nimbert.api.charts import rendered, round_numbers
from nimbert.compression.trials import CONFIDENCE, Trial
from nimbert.metrics.scores import shown, title

_BAR_WIDTH = 21


@dataclass(frozen=True)
class Candidates:
    teacher: Trial
    metric: str
    dev_rows: int
    max_drop: float
    students: list[Trial]
    chosen: Trial | None

    def table(self) -> str:
        headers = "Layers", "Width", "Units", "Speed", title(self.metric), "Drop"
        table = Table(
            "",
            *(Column(name, justify="right") for name in headers),
            "",
            "",
            box=box.SIMPLE_HEAD,
            padding=(0, 1, 0, 0),
        )
        for number, one in enumerate([self.teacher, *self.students]):
            (score,) = shown({self.metric: one.score}).values()
            drop = (
                (f"{one.drop:.2f} ± {one.margin:.2f}", self._bar(one), self._verdict(one)) if number else ()
            )
            name = f"{number}: {one.student}" if number else one.student
            table.add_row(
                name, *map(str, (one.layers, one.width, one.feed_forward)), f"{one.speed:.1f}x", score, *drop
            )
        Console(file=(text := StringIO()), width=1000, markup=False, emoji=False, color_system=None).print(
            table
        )
        lines = [line.rstrip() for line in text.getvalue().splitlines()[:-1]]
        rule = f"A student qualifies if its drop and margin stay within {self.max_drop:g}, marked |."
        return "\n".join(
            [*lines, f"{rule} The margin gives {CONFIDENCE:.0%} confidence, on {self.dev_rows:,} dev rows."]
        )

    def why_none(self, *, timed_out: bool) -> str:
        advice = ["more --minutes" if timed_out else "--unlabelled texts"]
        if any(one.speed > 1 and one.drop <= self.max_drop for one in self.students):
            advice.append("a larger --dev, since these rows are too few to be sure")
        problem = f"no faster student was shown to drop at most {self.max_drop:g}"
        return f"{problem}: try a larger --max-drop, or --restart with {' or '.join(advice)}"

    def plot(self) -> str:
        """An SVG image, with speed on a scale of doublings."""
        speeds = [math.log2(one.speed) for one in self.students]
        doublings = range(math.floor(min(0, *speeds)), math.floor(max(0, *speeds)) + 2)
        drops = self._axis

        def place(speed: float, drop: float) -> tuple[float, float]:
            across = (math.log2(speed) - doublings[0]) / (doublings[-1] - doublings[0])
            return round(70 + 520 * across, 1), round(
                50 + 280 * (drop - drops[0]) / (drops[-1] - drops[0]), 1
            )

        return rendered(
            "candidates.svg",
            found=self,
            metric=title(self.metric),
            confidence=CONFIDENCE,
            place=place,
            speeds=[2.0**power for power in doublings],
            drops=drops,
        )

    @property
    def _axis(self) -> list[float]:
        ends = [one.drop + side * one.margin for one in self.students for side in (-1, 1)]
        return round_numbers(min(0, *ends), max(self.max_drop, *ends))

    def _bar(self, trial: Trial) -> str:
        low, *_, high = self._axis
        first, middle, last, limit = (
            round((_BAR_WIDTH - 1) * (drop - low) / (high - low))
            for drop in (trial.drop - trial.margin, trial.drop, trial.drop + trial.margin, self.max_drop)
        )
        marks = dict.fromkeys(range(first, last + 1), "-") | {limit: "|"} | {middle: "o"}
        return "".join(marks.get(place, " ") for place in range(_BAR_WIDTH))

    def _verdict(self, trial: Trial) -> str:
        return "chosen" if trial is self.chosen else "qualifies" if trial.qualifies(self.max_drop) else ""
