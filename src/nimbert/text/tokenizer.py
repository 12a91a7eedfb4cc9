"""Texts and pairs to windows of token ids, packed."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise

import numpy as np
import tokenizers

from nimbert.errors import NimbertError
from nimbert.text.batch import SHIFTED, Batch, Encoded, Indexes, bounds_of, ranges
from nimbert.text.windows import Cut, Long, owned, windows
from nimbert.text.words import words_of

Text = str | tuple[str, str]
_CHARACTERS_IN_A_TOKEN = 6  # seldom more, on average
_SURROGATE = re.compile("[\ud800-\udfff]")


class Template:
    """The special tokens around a text or a pair, learnt by watching the tokenizer add them."""

    def __init__(self, backend: tokenizers.Tokenizer, *, pair: bool) -> None:
        probe = backend.encode("a", "b" if pair else None)
        self.gaps: list[list[int]] = [[]]  # before, between and after the sides
        self.first_types = probe.type_ids.count(0) - probe.sequence_ids.count(0)
        for token, side in zip(probe.ids, probe.sequence_ids, strict=True):
            if side is None:
                self.gaps[-1].append(token)
            elif len(self.gaps) == side + 1:
                self.gaps.append([])
        self.size = sum(map(len, self.gaps))
        self.typed, self.last_type = any(probe.type_ids), max(probe.type_ids, default=0)


class Tokenizer:
    """In a model that writes, `start` is the token before any text."""

    def __init__(
        self,
        backend: tokenizers.Tokenizer,
        *,
        token_types: int = 0,
        positions_after: int | None = None,
        start: int | None = None,
    ) -> None:
        self.backend, self.start = backend, start
        self._positions_after = positions_after
        self.single, self.pair = Template(backend, pair=False), Template(backend, pair=True)
        self._typed = self.pair.typed and token_types > 1

    def encode(
        self,
        texts: Sequence[Text],
        limit: int,
        long: Long = "window",
        threads: int | None = None,
        prompt: str = "",
    ) -> Encoded:
        """Windows of at most `limit` tokens each. By default, every core that the process may use helps.

        `prompt` opens every window of a text.
        """
        lead = min(self.count(prompt.rstrip()), limit // 2) if prompt else 0
        texts = [with_prompt(prompt, text) for text in texts] if prompt else texts
        flat = sides_of(texts)
        cut_early = long == "truncate" and len(flat) == len(texts)
        read = partial(self._first_ids, count=limit) if cut_early else self._ids
        return self._windows(texts, _in_steps(read, flat, threads), limit, Cut(long, tight=False), lead)

    def count(self, text: str) -> int:
        return len(self._ids([text])[0])

    def whole(self, texts: list[str], threads: int | None = None) -> list[list[int]]:
        """Each text's tokens, with the marks around them, however many they are."""
        before, after = self.single.gaps
        return [before + ids + after for ids in _in_steps(self._ids, texts, threads)]

    def locate(
        self, texts: Sequence[Text], limit: int, long: Long = "window", threads: int | None = None
    ) -> Encoded:
        """`encode`, with the arrays of `Words` for each text, or for the second text of each pair.

        The array "owned" picks each of their tokens once, where it has most of the text around it.
        """
        flat = list(map(whole_characters, sides_of(texts)))
        found = list(_in_steps(partial(self.backend.encode_batch, add_special_tokens=False), flat, threads))
        cut = Cut(long, tight=True)
        encoded = self._windows(texts, (side.ids for side in found), limit, cut)

        lasts = (bounds_of([1 if isinstance(text, str) else 2 for text in texts])[1:] - 1).tolist()
        counts = np.array([len(found[last]) for last in lasts], np.int64)
        offsets = chain.from_iterable(chain.from_iterable(found[last].offsets for last in lasts))
        words = words_of(
            [flat[last] for last in lasts], np.fromiter(offsets, np.int64).reshape(-1, 2), counts
        )

        # For each window: its tokens of that side, the part of them that it owns, and the marks after them.
        parts = []
        for text, last, origin in zip(texts, lasts, bounds_of(counts).tolist(), strict=False):
            length, template = len(found[last]), self.single if isinstance(text, str) else self.pair
            if isinstance(text, str):
                spans = cut.text(length, limit - template.size)
            else:
                both = cut.pair(len(found[last - 1]), length, limit - template.size)
                spans = [second for _, second in both]
            parts += [
                (origin + start, stop - start, *own, len(template.gaps[-1]))
                for (start, stop), own in zip(spans, owned(spans), strict=True)
            ]
        firsts, sizes, own_starts, own_stops, closing = np.array(parts, np.int64).reshape(-1, 5).T
        places = encoded.windows.bounds[1:] - closing - sizes
        rows, tokens = ranges(places, sizes), ranges(firsts, sizes)
        arrays = {"owned": np.zeros(encoded.windows.rows, bool)}
        arrays["owned"][ranges(places + own_starts, own_stops - own_starts)] = True
        for name, values in words._asdict().items():
            arrays[name] = np.full(encoded.windows.rows, False if values.dtype == bool else -1)
            arrays[name][rows] = values[tokens]
        return encoded.with_arrays(arrays)

    def _windows(
        self, texts: Sequence[Text], sides: Iterator[list[int]], limit: int, cut: Cut, lead: int = 0
    ) -> Encoded:
        sequences: list[list[int]] = []
        second_sides: dict[int, int] = {}  # where token type 1 starts, by sequence
        bounds, too_long = [0], 0
        before, after = self.single.gaps
        room, pair_room = limit - self.single.size, limit - self.pair.size
        for text in texts:
            ids = next(sides)
            if not isinstance(text, str):
                other = next(sides)
                too_long += len(ids) + len(other) > pair_room
                for left, right in cut.pair(len(ids), len(other), pair_room):
                    opening, middle, closing = self.pair.gaps
                    second_sides[len(sequences)] = self.pair.first_types + left[1] - left[0]
                    sequences.append(opening + ids[slice(*left)] + middle + other[slice(*right)] + closing)
            elif len(ids) <= room:
                sequences.append(before + ids + after)
            else:
                too_long += 1
                opening, spans = before + ids[:lead], cut.text(len(ids) - lead, room - lead)
                sequences += (opening + ids[lead + start : lead + stop] + after for start, stop in spans)
            bounds.append(len(sequences))
        batch = Batch.of([ids or [self.start or 0] for ids in sequences])  # GPT has no marks around a text
        return Encoded(self.complete(batch, second_sides), np.array(bounds), too_long)

    def rows_of_each(self, texts: Sequence[Text], encoded: Encoded, limit: int) -> Iterator[Indexes | slice]:
        """For each text, the rows among its windows that give each of its tokens once, in order."""
        for text, (first, last) in zip(texts, pairwise(encoded.bounds), strict=True):
            yield self._token_rows(text, encoded.windows.bounds[first : last + 1], limit)

    def _token_rows(self, text: Text, bounds: Indexes, limit: int) -> Indexes | slice:
        if len(bounds) == 2:
            return slice(*bounds)
        if not isinstance(text, str):
            raise NimbertError(
                f"a vector for each token of a pair needs at most {limit} tokens, or long='truncate'"
            )
        (ids,) = self._ids([text])
        starts, stops = (
            np.array(owned(windows(len(ids), limit - self.single.size))) + len(self.single.gaps[0])
        ).T
        starts[0], stops[-1] = 0, limit
        return ranges(bounds[:-1] + starts, stops - starts)

    def _first_ids(self, texts: list[str], count: int) -> list[list[int]]:
        """At least each text's first `count` ids. No token spans a space, so the rest need not be read."""
        cuts = [text.find(" ", _CHARACTERS_IN_A_TOKEN * count) for text in texts]
        ids = self._ids(
            [text if cut < 0 else text[:cut].rstrip() for text, cut in zip(texts, cuts, strict=True)]
        )
        too_few = [i for i, cut in enumerate(cuts) if cut >= 0 and len(ids[i]) < count]
        for i, whole in zip(too_few, self._ids([texts[i] for i in too_few]) if too_few else [], strict=True):
            ids[i] = whole
        return ids

    def _ids(self, texts: list[str]) -> list[list[int]]:
        try:
            return [one.ids for one in self.backend.encode_batch_fast(texts, add_special_tokens=False)]
        except TypeError:
            # Half of a surrogate pair, as in a tweet that was cut short, is not Unicode that Rust accepts.
            mended = [text.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for text in texts]
            return [one.ids for one in self.backend.encode_batch_fast(mended, add_special_tokens=False)]

    def complete(self, batch: Batch, second_sides: dict[int, int]) -> Batch:
        """With the model's other arrays. `second_sides` has where each pair's second text starts."""
        lengths, tokens, positions = batch.lengths, batch.arrays["tokens"], batch.arrays["positions"]
        types = zeros = np.zeros_like(tokens)
        if second_sides and self._typed:
            first_lengths = lengths.copy()
            first_lengths[list(second_sides)] = list(second_sides.values())
            types = (positions >= first_lengths.repeat(lengths)).astype(np.int32)
        if self._typed and self.pair.last_type > 1:  # XLNet's closing mark is a segment of its own
            types = types.copy()
            types[batch.bounds[1:] - 1] = self.pair.last_type
        if self._positions_after is not None:
            counted = tokens != self._positions_after  # a "<pad>" in the text takes no position
            totals, starts = bounds_of(counted), batch.bounds[:-1].repeat(lengths)
            positions = (totals[1:] - totals[starts]) * counted + self._positions_after
        arrays = {"types": types, "positions": positions.astype(np.int32, copy=False), "tasks": zeros}
        if self.start is not None:
            arrays[SHIFTED] = np.where(positions > 0, np.roll(tokens, 1), np.int32(self.start))
        return batch.with_arrays(arrays)


def whole_characters(text: str) -> str:
    """Rust accepts no half of a surrogate pair. Places in the text stay as they are."""
    return _SURROGATE.sub("\ufffd", text)


def with_prompt(prompt: str, text: Text) -> Text:
    return prompt + text if isinstance(text, str) else (prompt + text[0], text[1])


def sides_of(texts: Sequence[Text]) -> list[str]:
    return [side for text in texts for side in ([text] if isinstance(text, str) else text)]


def _in_steps[Side](
    read: Callable[[list[str]], list[Side]], sides: list[str], threads: int | None
) -> Iterator[Side]:
    """The library's pool cannot be resized, but it can be given only so many texts at once."""
    step = threads or len(sides) or 1
    return chain.from_iterable(read(sides[i : i + step]) for i in range(0, len(sides), step))
