"""The span of a context that answers a question, or none."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from nimbert.backends.ops import Ops, Tensor
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.data import Example
from nimbert.data.spans import Span
from nimbert.errors import NimbertError
from nimbert.metrics.answers import AnswerScores, evaluate_answers, match
from nimbert.models.blocks import Shapes
from nimbert.models.config import ModelConfig
from nimbert.tasks.shared import as_queries, softmax, token_head, token_shapes
from nimbert.tasks.task import Detail, Mistake, Outputs, Rows, Trainable
from nimbert.text.batch import READ, Encoded
from nimbert.text.reading import Reading
from nimbert.text.tokenizer import Text

_USUAL_LONGEST = 30  # tokens, as in BERT's own script


@dataclass(frozen=True, slots=True)
class Answer:
    start: int | None
    end: int | None
    text: str | None  # None for no answer
    score: float
    candidates: list[Answer] | None = field(default=None, repr=False)  # the best `top_k` distinct spans


@dataclass(frozen=True)
class _Found:
    spans: list[Answer]
    doubt: float  # by how much "no answer" leads the best span, in logits
    none: Answer


@dataclass(frozen=True)
class Extract(Trainable):
    """In each window the head reads the context, and the first token, which stands for no answer."""

    name: ClassVar[str] = "answer"
    loss: ClassVar[str] = "span"
    architecture: ClassVar[str] = "ForQuestionAnswering"
    pairs: ClassVar[bool] = True
    per_token: ClassVar[bool] = True
    saved: ClassVar = ("longest", "threshold")
    longest: int = _USUAL_LONGEST
    threshold: float | None = 0.0  # the doubt above which there is no answer; None always answers

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self | None:
        return cls() if checkpoint.architecture.endswith(cls._ending(checkpoint)) else None

    @classmethod
    def _ending(cls, checkpoint: Checkpoint) -> str:
        """XLNet's plain name is for a head of another kind."""
        return cls.architecture + "Simple" * (checkpoint.config.body == "xlnet")

    def hub_config(self, base: Checkpoint) -> dict[str, object]:
        return {"architectures": [base.family.architecture + self._ending(base)]}

    def head(self, ops: Ops[Tensor], features: Tensor, config: ModelConfig) -> Tensor:
        return token_head(ops, features, config, "head.output.span")

    def head_shapes(self, config: ModelConfig) -> Shapes:
        return token_shapes(config, "head.output.span", 2)

    def probes(self, texts: list[Text]) -> list[Text]:
        return as_queries(texts)

    def encode(self, reading: Reading, texts: Sequence[Text]) -> Encoded:
        encoded = reading.locate(texts)
        read = encoded.windows.arrays["starts"] >= 0
        read[encoded.windows.bounds[:-1]] = True
        return encoded.with_arrays({READ: read})

    def decode(self, outputs: Outputs, detail: Detail) -> list[Answer]:
        results = []
        for found in self._search(outputs, detail.top_k or 1):
            declined = not found.spans or (self.threshold is not None and found.doubt > self.threshold)
            best = found.none if declined else found.spans[0]
            results.append(replace(best, candidates=found.spans) if detail.top_k else best)
        return results

    def _search(self, outputs: Outputs, count: int) -> Iterator[_Found]:
        encoded, logits = outputs.encoded, outputs.values
        starts, ends, rows = (
            encoded.read("starts"),
            encoded.read("ends"),
            encoded.by_window().read_bounds.tolist(),
        )
        openings = np.where(encoded.read("opens"), logits[:, 0], -np.inf)
        closings = np.where(encoded.read("closes"), logits[:, 1], -np.inf)
        # Row i has the logits for ending a span 0, 1, ... tokens after i.
        ahead = sliding_window_view(
            np.append(closings, np.full(self.longest, -np.inf, np.float32)), self.longest
        )
        past_the_end = np.add.outer(np.arange(self.longest), np.arange(self.longest)) >= self.longest

        for pair, (first, last) in zip(outputs.texts, pairwise(encoded.bounds.tolist()), strict=True):
            context, spans, nones = pair[1], [], []
            for origin, stop in pairwise(rows[first : last + 1]):
                scores = softmax(logits[origin:stop].T)
                nones.append((float(logits[origin].sum()), float(scores[:, 0].prod())))
                totals = openings[origin:stop, None] + ahead[origin:stop]
                totals[-self.longest :][past_the_end[-len(totals) :]] = -np.inf
                for at in _highest(totals.ravel(), count):
                    row, length = divmod(at, self.longest)
                    start, end = int(starts[origin + row]), int(ends[origin + row + length])
                    score = float(scores[0, row] * scores[1, row + length])
                    spans.append((float(totals[row, length]), Answer(start, end, context[start:end], score)))
            spans.sort(key=lambda span: -span[0])
            distinct: dict[object, Answer] = {}
            for _, span in spans:
                distinct.setdefault((span.start, span.end), span)
            lead, score = min(nones)  # one window with an answer is enough
            doubt = lead - spans[0][0] if spans else np.inf
            yield _Found(list(distinct.values())[:count], doubt, Answer(None, None, None, score))

    def fields(self, detail: Detail, *, pairs: bool) -> list[str]:
        return ["start", "end", "text", "score"] + ["candidates"] * bool(detail.top_k)

    @classmethod
    def for_examples(cls, examples: Sequence[Example], name: str) -> Self:
        if not any(_to_learn(example.label) for example in examples):
            raise NimbertError(
                f"{name}: no answer is found in its context, and a model can only quote from that"
            )
        return cls(threshold=None if all(example.label for example in examples) else 0.0)

    def group(self, example: Example) -> str | None:
        return example.pair

    def prepare(self, base: Checkpoint, rows: Rows, seed: int) -> tuple[Self, Rows]:
        train = [example for example in rows[0] if not example.label or _to_learn(example.label)]
        answers = [span.label for example in train for span in example.label[:1]]
        lengths = base.tokenizer.encode(answers or [""], base.max_tokens, "truncate").token_counts
        return replace(self, longest=max(_USUAL_LONGEST, int(np.quantile(lengths, 0.99)))), (train, rows[1])

    def truths(self, examples: Sequence[Example], name: str) -> list[Sequence[Span]]:
        return [example.label for example in examples]

    def targets(self, truths: Sequence[Sequence[Span]], encoded: Encoded) -> NDArray[Any]:
        """Whether each token starts the answer, ends it, and starts a window."""
        starts, ends, rows = encoded.read("starts"), encoded.read("ends"), encoded.by_window().read_bounds
        opens, closes, flags = encoded.read("opens"), encoded.read("closes"), np.zeros((len(starts), 3), bool)
        for spans, (begin, end) in zip(truths, pairwise(encoded.bounds), strict=True):
            span = _to_learn(spans)
            for origin, stop in pairwise(rows[begin : end + 1]):
                first = last = origin
                if (
                    span
                    and stop > origin + 1
                    and starts[origin + 1] <= span.start
                    and span.end <= ends[stop - 1]
                ):
                    first = origin + ends[origin:stop].searchsorted(span.start, "right")
                    last = origin + starts[origin:stop].searchsorted(span.end) - 1
                    if not (opens[first] and closes[last]):
                        first = last = origin
                flags[[first, last, origin], [0, 1, 2]] = True
        return flags

    def fit(self, outputs: Outputs, truths: Sequence[Sequence[Span]]) -> dict[str, Any]:
        """Answering one more question, from the least doubted on, gains its F1 or loses a right "none"."""
        if self.threshold is None or all(truths) or not any(truths):
            return {}
        gains = sorted(
            (found.doubt, match([span.label for span in spans], found.spans[0].text)[1] - (not spans))
            for found, spans in zip(self._search(outputs, 1), truths, strict=True)
            if found.spans
        )
        if not gains:
            return {}
        doubts = np.array([gains[0][0] - 1, *(doubt for doubt, _ in gains), gains[-1][0] + 1])
        answered = int(np.cumsum([0, *(gain for _, gain in gains)]).argmax())
        return {"threshold": float(doubts[answered : answered + 2].mean())}

    def evaluate(self, truths: Sequence[Sequence[Span]], results: Sequence[Answer]) -> AnswerScores:
        return evaluate_answers(
            [[span.label for span in spans] for spans in truths], [r.text for r in results]
        )

    def mistake(self, text: Text, truth: Sequence[Span], result: Answer) -> Mistake | None:
        right = list(dict.fromkeys(span.label for span in truth))
        return (
            None
            if match(right, result.text)[0]
            else Mistake(" | ".join(right), result.text or "", result.score)
        )


def _to_learn(spans: Sequence[Span]) -> Span | None:
    return next((span for span in spans if span.start >= 0), None)


def _highest(values: NDArray[Any], count: int) -> list[int]:
    best = [values.argmax()] if count == 1 else np.argpartition(-values, min(count, len(values)) - 1)[:count]
    return [int(at) for at in best if values[at] > -np.inf]
