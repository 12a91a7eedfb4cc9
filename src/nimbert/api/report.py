"""`report.html`: how a run went, and where the model goes wrong on its dev rows."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from nimbert.api.judging import Answers
from nimbert.metrics.classification import Evaluation
from nimbert.metrics.scores import shown, title
from nimbert.metrics.similarity import CorrelationScores, RetrievalScores
from nimbert.metrics.writing import Perplexity, Resemblance
from nimbert.training.history import History

_MOST_POINTS, _MOST_LABELS, _MOST_MISTAKES = 120, 20, 50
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


def render_report(
    name: str, training: Mapping[str, Any], history: History, answers: Answers | None, threshold: float | None
) -> str:
    found: dict[str, Any] = {"scores": None, "charts": _curves(history), "matrix": None}
    if answers:
        scores = answers.evaluation(threshold)
        mistakes = [
            (example, *one) for example, one in zip(answers.examples, answers.mistakes, strict=True) if one
        ]
        found |= {
            "scores": scores,
            "headline": shown(scores.headline()),
            "measured": isinstance(scores, CorrelationScores | RetrievalScores | Resemblance),
            "judged": not isinstance(scores, Perplexity),
            "mistakes": sorted(mistakes, key=lambda mistake: -mistake[3])[:_MOST_MISTAKES],
        }
        if isinstance(scores, Evaluation):
            cuts = [
                (cut.coverage, cut.precision) for cut in answers.cuts.curve(np.linspace(0.02, 1, 50).tolist())
            ]
            marker = scores.sure.coverage if scores.sure else None
            caption = "If only the surest answers are taken"
            found["charts"].append(Chart.of(caption, "Coverage", {"Precision": cuts}, (".0%", ".0%"), marker))
            found |= _confusions(answers)
    return rendered("report.html", **found, name=name, training=training, history=history)


def rendered(file: str, /, **values: object) -> str:
    template = Path(__file__).with_name(f"{file}.jinja").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return str(page.render(values))


def _curves(history: History) -> list[Chart]:
    def on_dev(score: str) -> Points:
        return [(epoch, result.scores[score]) for epoch, result in enumerate(history.validations, 1)]

    losses = np.array([(n / history.ends[0], step.loss) for n, step in enumerate(history.steps, 1)])
    spans = np.array_split(losses, min(_MOST_POINTS, math.ceil(len(losses) / 4)))
    lines = {"Training": [tuple(span.mean(0).tolist()) for span in spans], "Dev": on_dev("loss")}
    charts = [Chart.of("Loss", "Epoch", lines, ("g", ".3g"), history.best_epoch)]
    if history.validations:
        names = [name for name in history.validations[0].scores if name not in ("loss", "temperature")]
        lines = {title(name): on_dev(name) for name in names[-2:]}
        charts.append(
            Chart.of(
                "Dev scores",
                "Epoch",
                lines,
                ("g", ".3g" if "perplexity" in names else ".0%"),
                history.best_epoch,
            )
        )
    return charts


def _confusions(answers: Answers) -> dict[str, object]:
    """Of many labels, those that are most often confused."""
    labels = answers.task.classes
    numbers = {label: number for number, label in enumerate(labels)}
    pairs = Counter(zip(answers.truths, (numbers[result.label] for result in answers.results), strict=True))
    by_confusion = [label for pair, _ in pairs.most_common() if pair[0] != pair[1] for label in pair]
    kept = sorted([*dict.fromkeys([*by_confusion, *range(len(labels))])][:_MOST_LABELS])
    totals = Counter(answers.truths)
    matrix = {labels[a]: [(pairs[a, b], pairs[a, b] / max(totals[a], 1)) for b in kept] for a in kept}
    return {"matrix": matrix, "label_count": len(labels)}


def round_numbers(low: float, high: float, *, whole: bool = False) -> list[float]:
    """About five evenly spaced ticks that span the range."""
    low = max(min(0.0, low), min(low, high - 0.04))
    rough = max((high - low) / 5, 1 if whole else 0.01)
    step = next(s for m in (1, 2, 5, 10) if (s := m * 10.0 ** math.floor(math.log10(rough))) >= rough - 1e-12)
    first = math.floor(low / step + 1e-9)
    return [tick * step for tick in range(first, max(first + 1, math.ceil(high / step - 1e-9)) + 1)]
