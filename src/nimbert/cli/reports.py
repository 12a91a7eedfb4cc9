"""Results as people read them in a terminal."""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nimbert.api.loading import Info
    from nimbert.api.scoring import TextScores
    from nimbert.metrics.classification import Evaluation
    from nimbert.metrics.scores import Scores
    from nimbert.runtime.model import ModelInfo

_LABELS_SHOWN = 8


def print_evaluation(scores: Scores, *, as_json: bool) -> None:
    from nimbert.metrics.classification import Evaluation
    from nimbert.metrics.scores import summary

    if as_json:
        print(json.dumps(scores.flat()))
        return
    classes = [
        (label, f"{c.precision:.1%}", f"{c.recall:.1%}", f"{c.f1:.1%}", f"{c.rows:,}")
        for label, c in scores.classes.items()
    ]
    if classes:
        _print_table(("Label", "Precision", "Recall", "F1", "Rows"), classes, names=1)
    if isinstance(scores, Evaluation):
        _print_classification(scores)
    else:
        print(f"On {scores.rows:,} rows: {summary(scores.overall())}")
    for signature in getattr(scores, "signatures", {}).values():
        print(f"  {signature}")


def _print_classification(scores: Evaluation) -> None:
    if scores.confusions:
        mistakes = [(c.label, c.predicted, f"{c.rows:,}") for c in scores.confusions]
        _print_table(("Label", "Taken for", "Rows"), mistakes, names=2)
    cuts = [(f"{c.threshold:.4f}", f"{c.coverage:.1%}", f"{c.precision:.1%}") for c in scores.coverage]
    _print_table(("Scores from", "Coverage", "Precision"), cuts, names=0)
    if sure := scores.sure:
        right = f", and {sure.precision:.2%} of those are right" if sure.coverage else ""
        print(f"It is sure of {sure.coverage:.2%} of the rows{right}")
    baseline = f"the commonest label alone gets {scores.majority_baseline:.2%}"
    print(f"Accuracy {scores.accuracy:.2%} on {scores.rows:,} rows; {baseline}")
    print(
        f"Macro precision {scores.macro_precision:.2%}, recall {scores.macro_recall:.2%}, "
        f"F1 {scores.macro_f1:.2%}"
    )
    if "relation_f1" in scores.headlines:
        print(f"F1 over relations, as SemEval scores it: {scores.headline()['relation_f1']:.2%}")


def print_text_scores(scores: TextScores, *, as_json: bool) -> None:
    flat = scores.flat()
    if as_json:
        print(json.dumps(flat))
        return
    for metric, signature in scores.signatures.items():
        values = {name: getattr(scores, name) for name in flat if name.startswith(metric)}
        shown = (
            f"CIDEr-D {x:.3f}"
            if name == "cider"
            else f"{name.upper().replace('ROUGE', 'ROUGE-')} {100 * x:.2f}"
            for name, x in values.items()
        )
        print(f"{', '.join(shown)}  ({signature})")


def print_info(info: Info, *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(asdict(info)))
        return
    training = "can train" if info.can_train else "needs the 'train' extra to train"
    print(f"nimbert {info.version}: {info.instruction_set} kernels, {info.threads} threads, {training}")
    print(f"Cache: {info.cache}")
    if model := info.model:
        print(f"Model: {model.model}")
        print(
            f"Network: {model.family}, {model.layers} layers of width {model.width}, "
            f"{model.parameters / 1e6:.1f} million parameters, windows of {model.max_tokens} tokens"
        )
        shown = ", ".join(model.labels[:_LABELS_SHOWN]) + (
            ", ..." if len(model.labels) > _LABELS_SHOWN else ""
        )
        print(
            f"Task: {model.task}"
            + (f", with {len(model.labels)} labels: {shown}" if model.labels[1:] else "")
        )
        print_precision(model)


def print_precision(model: ModelInfo) -> None:
    check = model.check
    if check is None or not check.int8_share:
        print(f"Precision: {model.precision}" + (", since int8 did not pass its check" if check else ""))
        return
    texts = (
        f"{check.texts} {'built-in texts' if model.calibrated_on == 'built-in' else 'texts of its own data'}"
    )
    labels = f", about {check.changed_answers:.2%} of labels change" if model.labels[1:] else ""
    print(f"Precision: {check.int8_share:.0%} of the linear layers' arithmetic in int8")
    found = (
        f"perplexity changes by {check.perplexity_change:.2%}"
        if check.cosine is None
        else f"mean cosine {check.cosine:.5f}{labels}"
    )
    print(f"Against fp32, on {texts}: {found}" + ("" if check.passed else " (fails the check)"))


def _print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], *, names: int) -> None:
    """The first `names` columns hold labels, which must not be read as markup or cut short."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = (
        Column(header, justify="left" if i < names else "right", overflow="fold")
        for i, header in enumerate(headers)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, width=None if sys.stdout.isatty() else 1000).print(table)
