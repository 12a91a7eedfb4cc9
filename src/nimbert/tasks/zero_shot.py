"""Labels that a model never learnt, by asking an inference model whether the text entails each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, TypeGuard

from nimbert.backends.ops import Floats
from nimbert.errors import NimbertError
from nimbert.tasks.classify import Classify, Label
from nimbert.tasks.multilabel import Labels, Multilabel
from nimbert.tasks.shared import Pooled
from nimbert.tasks.task import Detail, Outputs, Task
from nimbert.text.batch import Encoded
from nimbert.text.reading import Reading
from nimbert.text.tokenizer import Text

TEMPLATE = "This example is {}."
MOST_LABELS = 1000


@dataclass(frozen=True, kw_only=True)
class Asking(Pooled):
    pairs: ClassVar[bool] = False
    inference: Classify
    template: str

    @property
    def core(self) -> Task:
        return self.inference

    @property
    def inputs_per_text(self) -> int:
        return len(self.labels)

    @property
    def claims(self) -> list[str]:
        return [self.template.replace("{}", label) for label in self.labels]

    def encode(self, reading: Reading, texts: Sequence[Text]) -> Encoded:
        claims = self.claims
        encoded = reading.encode([(str(text), claim) for text in texts for claim in claims])
        return replace(encoded, long=-(-encoded.long // len(claims)))

    def _logits(self, outputs: Outputs, verdict: int) -> Floats:
        return outputs.values[:, verdict].reshape(-1, len(self.labels))


@dataclass(frozen=True)
class OneOf(Asking, Classify):
    def decode(self, outputs: Outputs, detail: Detail) -> list[Label]:
        entailed = self._logits(outputs, _verdicts(self.inference, "entail")[0])
        return super().decode(replace(outputs, values=entailed), detail)


@dataclass(frozen=True)
class AnyOf(Asking, Multilabel):
    def decode(self, outputs: Outputs, detail: Detail) -> list[Labels]:
        yes = _verdicts(self.inference, "entail")[0]
        no = next(iter(_verdicts(self.inference, "contradict")), -1 if yes == 0 else 0)
        return super().decode(
            replace(outputs, values=self._logits(outputs, yes) - self._logits(outputs, no)), detail
        )


def infers(task: Task | None) -> TypeGuard[Classify]:
    return isinstance(task, Classify) and bool(_verdicts(task, "entail"))


def zero_shot(inference: Task | None, labels: Sequence[str], template: str | None, *, several: bool) -> Task:
    if not infers(inference):
        raise NimbertError(
            "new labels need an inference model, which has the label 'entailment', "
            "such as cross-encoder/nli-MiniLM2-L6-H768"
        )
    if odd := [label for label in labels if not isinstance(label, str)]:
        raise NimbertError(f"each label must be a string, not {odd[0]!r:.60}")
    names = tuple(dict.fromkeys(label.strip() for label in labels if label.strip()))
    if not 2 - several <= len(names) <= MOST_LABELS:
        raise NimbertError(f"give from {2 - several} to {MOST_LABELS:,} different labels")
    if "{}" not in (template := template or TEMPLATE):
        raise NimbertError(f"the template needs {{}} where the label goes, as in {TEMPLATE!r}")
    return (AnyOf if several else OneOf)(names, inference=inference, template=template)


def _verdicts(inference: Classify, word: str) -> list[int]:
    return [index for index, label in enumerate(inference.labels) if label.lower().startswith(word)]
