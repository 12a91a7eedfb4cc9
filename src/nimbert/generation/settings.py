"""How tokens are chosen: as the caller asks or, where they do not say, as the checkpoint does."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any, Literal, TypedDict

from nimbert.checkpoints.checkpoint import GENERATION_FILE, Checkpoint
from nimbert.errors import NimbertError, check_choice, whole_number

log = logging.getLogger("nimbert")
MOST_BEAMS = 32
USUAL_TOKENS = 64  # where nobody sets a limit
_UNSUPPORTED = {
    **dict.fromkeys(("typical_p", "num_beam_groups", "encoder_repetition_penalty", "guidance_scale"), 1),
    **dict.fromkeys(("min_p", "top_h", "epsilon_cutoff", "eta_cutoff", "penalty_alpha", "sequence_bias"), 0),
    **dict.fromkeys(
        ("encoder_no_repeat_ngram_size", "exponential_decay_length_penalty", "force_words_ids"), 0
    ),
}


class Decoding(TypedDict, total=False):
    """What the caller asks for. None leaves it to the checkpoint."""

    max_new_tokens: int | None
    min_new_tokens: int | None
    beams: int | None
    length_penalty: float | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    repetition_penalty: float | None
    no_repeat_ngram: int | None
    stop: str | Sequence[str] | None
    seed: int
    prefix: str | None


@dataclass(frozen=True, kw_only=True)
class Settings:
    max_new_tokens: int | None
    min_new_tokens: int | None
    max_length: int | None  # these two count the prompt, and yield to the two above
    min_length: int
    beams: int
    length_penalty: float
    early_stopping: bool | Literal["never"]
    temperature: float  # 0 for the likeliest token
    top_k: int
    top_p: float
    repetition_penalty: float
    no_repeat_ngram: int
    stops: tuple[str, ...]
    seed: int
    ends: tuple[int, ...]
    forced_first: tuple[int, ...]
    forced_last: tuple[int, ...]
    banned: tuple[tuple[int, ...], ...]  # runs of tokens
    banned_first: tuple[int, ...]
    renormalize: bool

    @classmethod
    def of(cls, asked: Decoding, checkpoint: Checkpoint) -> Settings:
        own = {key: value for key, value in checkpoint.generation.items() if value is not None}
        if ignored := [key for key, neutral in _UNSUPPORTED.items() if (own.get(key) or neutral) != neutral]:
            _warn_once(checkpoint.name, ", ".join(ignored))
        given = {name: option for name, option in asked.items() if option is not None}
        for name in asked:
            check_choice("an option", name, list(Decoding.__annotations__))

        def value(name: str, default: Any, theirs: str | None = None) -> Any:
            return given.get(name, own.get(theirs or name, default))

        def count(name: str, least: int) -> int | None:
            return None if value(name, None) is None else whole_number(name, value(name, None), least)

        asks_to_sample = not given.keys().isdisjoint(("temperature", "top_k", "top_p"))
        samples = asks_to_sample or (own.get("do_sample") and given.get("beams", 1) == 1)
        temperature = _number("temperature", value("temperature", 1.0), 0, 100) if samples else 0.0
        beams = whole_number("beams", given.get("beams", 1) if samples else value("beams", 1, "num_beams"))
        if beams > MOST_BEAMS:
            raise NimbertError(f"beams can be at most {MOST_BEAMS}")
        if beams > 1 and temperature:
            raise NimbertError(
                "beams look for the likeliest text, and temperature, top_k and top_p draw one: choose"
            )
        stop = value("stop", (), "stop_strings")
        stops = tuple(stop) if isinstance(stop, list | tuple) else (stop,)
        if not all(isinstance(one, str) and one for one in stops):
            raise NimbertError("each stop must be a string that is not empty")
        most = count("max_new_tokens", 1)
        if most and "min_new_tokens" in given and (fewest := count("min_new_tokens", 0) or 0) > most:
            if "max_new_tokens" in given:
                raise NimbertError("min_new_tokens is more than max_new_tokens")
            most = fewest
        ends = checkpoint.token_ids("eos")

        def tokens(key: str, stated: object) -> tuple[int, ...]:
            if not (isinstance(stated, list) and all(isinstance(one, int) for one in stated)):
                raise NimbertError(f"{checkpoint.name}: {key} cannot be {own[key]!r:.40}")
            return tuple(one for one in stated if 0 <= one < checkpoint.config.vocabulary)

        runs = (tokens("bad_words_ids", run) for run in own.get("bad_words_ids", ()))
        words = [run for run in runs if run and not (len(run) == 1 and run[0] in ends)]
        always, first = (
            tokens(key, own.get(key, [])) for key in ("suppress_tokens", "begin_suppress_tokens")
        )
        return cls(
            max_new_tokens=most,
            min_new_tokens=count("min_new_tokens", 0),
            max_length=count("max_length", 1),
            min_length=count("min_length", 0) or 0,
            beams=beams,
            length_penalty=_number("length_penalty", value("length_penalty", 1.0), -10, 10),
            early_stopping=own.get("early_stopping", False),
            temperature=temperature,
            top_k=whole_number("top_k", value("top_k", 50), 0),
            top_p=_number("top_p", value("top_p", 1.0), 0, 1),
            repetition_penalty=_number("repetition_penalty", value("repetition_penalty", 1.0), 0.01, 100),
            no_repeat_ngram=whole_number(
                "no_repeat_ngram", value("no_repeat_ngram", 0, "no_repeat_ngram_size"), 0
            ),
            stops=stops,
            seed=whole_number("seed", given.get("seed", 0), 0),
            ends=ends,
            forced_first=checkpoint.token_ids("forced_bos"),
            forced_last=checkpoint.token_ids("forced_eos"),
            banned=(*words, *((token,) for token in always)),
            banned_first=first,
            renormalize=bool(own.get("renormalize_logits")),
        )

    @property
    def candidates(self) -> int:
        """How many of a step's best tokens a search looks at: enough that as many beams can go on."""
        return 1 if self.beams == 1 else self.beams * max(2, 1 + len(self.ends))

    @property
    def best_of_row(self) -> int:
        """Without stop strings, only so many of one beam's tokens can be among those that matter."""
        return self.candidates if self.stops or self.beams == 1 else self.beams + len(self.ends)

    def lengths(self, prompt: int, source: int) -> tuple[int, int]:
        """The fewest and the most new tokens, after so many of a prompt and of a source."""
        fewest = self.min_length - prompt if self.min_new_tokens is None else self.min_new_tokens
        own = self.max_length - prompt if self.max_length and self.max_length > prompt else None
        return fewest, self.max_new_tokens or max(
            own or max(USUAL_TOKENS, 2 * source), self.min_new_tokens or 0
        )


@cache
def _warn_once(model: str, ignored: str) -> None:
    log.warning("%s: its %s asks for %s, which nimbert does not apply", model, GENERATION_FILE, ignored)


def _number(name: str, value: object, low: float, high: float) -> float:
    if not isinstance(value, Real) or not low <= float(value) <= high:
        raise NimbertError(f"{name} must be a number from {low} to {high}, not {value!r}")
    return float(value)
