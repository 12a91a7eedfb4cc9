"""From prompts to searches, and from those to texts."""

import logging
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from nimbert.backends.cpu.decoding.decoder import Decoder
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.data.table import counted
from nimbert.errors import NimbertError
from nimbert.generation import loop
from nimbert.generation.beams import Beams
from nimbert.generation.rules import Rules, Tokens
from nimbert.generation.search import Search
from nimbert.generation.settings import USUAL_TOKENS, Decoding, Settings
from nimbert.generation.single import Single
from nimbert.generation.text import Generated, Speller
from nimbert.runtime.inputs import Input, slabs
from nimbert.tasks.write import shortened
from nimbert.text.tokenizer import Text
from nimbert.text.windows import Long

log = logging.getLogger("nimbert")


class Writer:
    """`decoder` is called only when there is something to write, so that bad input is refused quickly."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        decoder: Callable[[], Decoder],
        decoding: Decoding,
        long: Long,
        threads: int,
    ) -> None:
        self._checkpoint, self._decoder, self._asked = checkpoint, decoder, decoding
        self._long, self._threads, self._limit = long, threads, checkpoint.max_tokens
        self._settings, self._continues = Settings.of(decoding, checkpoint), checkpoint.config.causal
        wanted = decoding.get("max_new_tokens") or decoding.get("min_new_tokens") or 1
        if wanted + self._continues > self._limit:
            raise NimbertError(
                f"{checkpoint.name} can write at most {self._limit - self._continues:,} new tokens"
            )
        if long == "truncate" and not decoding.get("max_new_tokens"):
            wanted = max(wanted, min(USUAL_TOKENS, self._limit // 2))
        self._room = self._limit - wanted * self._continues

    def problem(self, prompt: Text) -> str | None:
        if self._long == "truncate" or (count := len(self._tokens(prompt))) <= self._room:
            return None
        beside = f" beside {self._limit - self._room:,} new" if self._continues else ""
        room = f"the model has room for {self._room:,}{beside}"
        return f"it has {count:,} tokens, and {room}: shorten it, or pass --long truncate"

    def write(self, prompts: Iterable[Input]) -> Iterator[Generated]:
        unfinished, searches = 0, self.searches(prompts)
        if first := next(searches, None):
            for result in loop.results(self._decoder(), chain([first], searches), self._threads):
                self._checkpoint.files.check()
                unfinished += result.finish == "length"
                yield result
        if unfinished and not (self._continues or self._asked.get("max_new_tokens")):
            log.warning(
                "%s reached the limit of new tokens: --max-new-tokens raises it", counted(unfinished, "text")
            )

    def stream(self, prompt: str) -> Iterator[str]:
        (search,) = self.searches([prompt])
        return loop.pieces(self._decoder(), search, self._threads)

    def searches(self, prompts: Iterable[Input]) -> Iterator[Search]:
        long = 0
        for slab in slabs(prompts, pairs=False, threads=1 / 8, problem=self.problem):
            for tokens in map(self._tokens, slab):
                long += len(tokens) > self._room
                yield self._search(tokens)
        if long:
            log.warning("%s cut to %s tokens", counted(long, "prompt"), f"{self._room:,}")

    def _tokens(self, prompt: Text) -> list[int]:
        tokenizer = self._checkpoint.tokenizer
        return tokenizer.whole([f"{self._asked.get('prefix') or ''}{prompt}"])[0] or [tokenizer.start or 0]

    def _ending(self, tokens: list[int]) -> list[int]:
        """As much as there is room for, after the prefix."""
        if len(tokens) <= self._room:
            return tokens
        prefix = (self._asked.get("prefix") or "").rstrip()
        lead = min(len(self._checkpoint.tokenizer.whole([prefix])[0]), self._room // 2) if prefix else 0
        return tokens[:lead] + tokens[lead - self._room :]

    def _search(self, tokens: list[int]) -> Search:
        settings, checkpoint = self._settings, self._checkpoint
        if self._continues:
            prompt, source = tuple(self._ending(tokens)), Tokens()
        else:
            prompt, source = (checkpoint.decoder_start,), tuple(shortened(tokens, self._room))
        fewest, most = (len(prompt) + count for count in settings.lengths(len(prompt), len(source)))
        rules = Rules(settings, len(prompt), fewest, min(most, self._limit + (not self._continues)))
        speller = Speller(checkpoint.target_tokenizer.backend, prompt, settings.stops)
        return (Single if settings.beams == 1 else Beams)(settings, prompt, source, rules, speller)
