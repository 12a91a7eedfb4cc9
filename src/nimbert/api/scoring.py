"""Comparing generated texts with references."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

from nimbert.api.columns import Column, column_names
from nimbert.data import Source
from nimbert.data.aligned import CANDIDATES, REFERENCES, common_length, read_aligned
from nimbert.data.table import row_error
from nimbert.errors import NimbertError, check_choice
from nimbert.metrics import overlap


@dataclass(frozen=True, slots=True)
class TextScores:
    """A metric that was not asked for is None. CIDEr runs from 0 to 10, and the others to 1."""

    rows: int
    signatures: dict[str, str]  # by metric
    bleu: float | None = None
    rouge1: float | None = None
    rouge2: float | None = None
    rougeL: float | None = None
    meteor: float | None = None
    cider: float | None = None

    def flat(self) -> dict[str, object]:
        values = {name: getattr(self, name) for name in self.__slots__ if name != "signatures"}
        signed = {f"signature/{metric}": signature for metric, signature in self.signatures.items()}
        return {name: value for name, value in values.items() if value is not None} | signed


def score(
    candidates: Source,
    *references: Source,
    metric: str | Sequence[str] | None = None,
    stem: bool = False,
    text: Column | None = None,
    label: Column | None = None,
) -> TextScores:
    """BLEU and ROUGE, or the metrics named. Each source has a row for every candidate, in the same order."""
    metrics: dict[str, Callable[[overlap.Corpus], overlap.Scored]] = {
        "bleu": overlap.bleu,
        "rouge": partial(overlap.rouge, stem=stem),
        "meteor": overlap.meteor,
        "cider": overlap.cider,
    }
    asked = list(metric) if isinstance(metric, list | tuple) else [] if metric is None else [str(metric)]
    for name in (asked := asked or ["bleu", "rouge"]):
        check_choice("metric", name, list(metrics))
    corpus = _read_corpus(candidates, references, column_names(text), column_names(label))
    found = {name: metrics[name](corpus) for name in dict.fromkeys(asked)}
    scores = {name: value for values, _ in found.values() for name, value in values.items()}
    return TextScores(
        len(corpus.candidates), {name: signature for name, (_, signature) in found.items()}, **scores
    )


def _read_corpus(
    candidates: Source, references: Sequence[Source], text: tuple[str, ...], label: tuple[str, ...]
) -> overlap.Corpus:
    if not references:
        raise NimbertError("give at least one source of references")
    (name, ours), *others = sources = [
        read_aligned(candidates, text, CANDIDATES),
        *(read_aligned(source, label, REFERENCES) for source in references),
    ]
    count = common_length(sources)
    theirs = []
    for index, row in enumerate(ours[:count]):
        if len(row) != 1:
            raise row_error(name, index + 1, "there must be one candidate in each row")
        texts = list(chain.from_iterable(rows[index] for _, rows in others))
        theirs.append([one for one in texts if one.strip()] or [""])
    if not any(row[0] for row in theirs):
        raise NimbertError(f"{others[0][0]}: every reference is empty")
    return overlap.Corpus([row[0] for row in ours[:count]], theirs)
