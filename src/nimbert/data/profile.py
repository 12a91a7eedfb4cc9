"""What a column seems to hold, judged from the first rows."""

import re
from dataclasses import dataclass
from typing import Self

from nimbert.data import names
from nimbert.data.table import SAMPLE_ROWS, Table, cell_text

# Scripts without spaces count two characters as a word.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]{1,2}|(?<!\S)[^\W\d_]+(?![\w@/-]|\.\w)")


@dataclass(frozen=True, slots=True)
class Profile:
    name: str
    example: str
    words: float
    """The mean number in a cell."""
    is_id: bool
    is_number: bool
    is_score: bool
    repeats: bool
    """Its values recur, as labels do."""
    varies: bool
    """False only if the whole table is known to have one value here."""
    holds_known_labels: bool

    @classmethod
    def of(cls, table: Table, name: str, labels: frozenset[str]) -> Self:
        values = [text for cells in table.sample if (text := cell_text(cells.get(name))[:200].strip())]
        distinct = {value: names.fold_label(value) for value in set(values)}
        classes, some = len(set(distinct.values())), values[:100]
        return cls(
            name=name,
            example=values[0] if values else "",
            words=sum(len(_WORD.findall(value)) for value in some) / max(len(some), 1),
            is_id=not names.IDS.isdisjoint(names.words(name)),
            is_number=sum(map(names.is_number, values)) > 0.9 * len(values),
            is_score=names.are_scores(set(distinct.values())),
            repeats=0 < classes <= len(values) * 0.7,
            varies=classes > 1 or (classes == 1 and not 1 < len(table.sample) < SAMPLE_ROWS),
            holds_known_labels=sum(distinct[value] in labels for value in values) > len(values) / 2,
        )

    @property
    def is_prose(self) -> bool:
        return self.words >= 2 and not self.holds_known_labels

    def is_called(self, keys: frozenset[str]) -> bool:
        return names.key(self.name) in keys

    def mentions(self, keys: frozenset[str]) -> bool:
        return not self.is_id and not keys.isdisjoint(names.words(self.name))
