"""The relation between two entities that are marked in a text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from nimbert.data import Example
from nimbert.data.relations import MARK, is_marked
from nimbert.data.table import row_error
from nimbert.metrics.relations import RelationScores, relation_f1
from nimbert.tasks.classify import Classify, Label
from nimbert.text.batch import Encoded
from nimbert.text.reading import Reading
from nimbert.text.tokenizer import Text

_SIGNS = {"1": "$", "2": "#"}  # every vocabulary has these, so no token has to be added
_ENTITIES = [re.compile(rf"<e{number}>(.*)</e{number}>", re.IGNORECASE | re.DOTALL) for number in _SIGNS]
_UNMARKED = "mark two entities, as in '<e1>Smoke</e1> comes from <e2>fire</e2>'"


@dataclass(frozen=True)
class Relate(Classify):
    """A classifier of pairs: the text with signs around its entities, and the two entities again."""

    name: ClassVar[str] = "relate"
    pairs: ClassVar[bool] = False

    def problem(self, text: Text) -> str | None:
        return None if is_marked(str(text)) or not str(text).strip() else _UNMARKED

    def probes(self, texts: list[Text]) -> list[Text]:
        plain = ("".join(text) for text in texts)
        return [re.sub(r"(\w+)(\W+)(\w+)", r"<e1>\1</e1>\2<e2>\3</e2>", text, count=1) for text in plain]

    def encode(self, reading: Reading, texts: Sequence[Text]) -> Encoded:
        return reading.encode([as_pair(str(text)) for text in texts])

    def group(self, example: Example) -> str:
        return MARK.sub("", example.text)

    def truths(self, examples: Sequence[Example], name: str) -> list[int]:
        for example in examples:
            if not is_marked(example.text):
                raise row_error(name, example.row, _UNMARKED)
        return super().truths(examples, name)

    def evaluate(self, truths: Sequence[int], results: Sequence[Label]) -> RelationScores:
        official = relation_f1([self.labels[truth] for truth in truths], [result.label for result in results])
        return RelationScores(**vars(super().evaluate(truths, results)), relation_f1=official)


def as_pair(text: str) -> tuple[str, str]:
    entities = (found[1].strip() for entity in _ENTITIES if (found := entity.search(text)))
    signed = MARK.sub(lambda mark: f" {_SIGNS[mark[0][-2]]} ", text)
    return " ".join(signed.split()), " ".join(
        f"{sign} {one}" for sign, one in zip(_SIGNS.values(), entities, strict=False)
    )
