"""How one model reads texts."""

from collections.abc import Sequence
from dataclasses import dataclass

from nimbert.text.batch import Encoded
from nimbert.text.tokenizer import Text, Tokenizer
from nimbert.text.windows import Long


@dataclass(frozen=True)
class Reading:
    tokenizer: Tokenizer
    limit: int  # the tokens in a window
    long: Long
    threads: int | None = None
    prompt: str = ""

    def encode(self, texts: Sequence[Text]) -> Encoded:
        return self.tokenizer.encode(texts, self.limit, self.long, self.threads, self.prompt)

    def locate(self, texts: Sequence[Text]) -> Encoded:
        return self.tokenizer.locate(texts, self.limit, self.long, self.threads)
