"""`report.html`: how a run went, and where the model goes wrong on its dev rows."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from nimbert.api.charts import Chart, Points, rendered
from nimbert.api.judging import Answers
from nimbert.metrics.classification import Evaluation
from nimbert.metrics.scores import shown, title
from nimbert.metrics.similarity import CorrelationScores, RetrievalScores
from nimbert.metrics.writing import Perplexity, Resemblance
from nimbert.training.history import History

_MOST_POINTS, _MOST_LABELS, _MOST_MISTAKES = 120, 20, 50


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
