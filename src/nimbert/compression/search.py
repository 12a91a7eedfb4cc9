"""Which students to try, given how the earlier ones did."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.compression.cuts import Shape
from nimbert.compression.trials import Trial

# Shares of the layers and of the feed-forward units. For a BERT they leave 65, 39, 22 and 11% of the work.
GENTLE, *RUNGS = (5 / 6, 2 / 3), (7 / 12, 1 / 2), (1 / 3, 1 / 2), (1 / 6, 1 / 2)
WHOLE = (1.0, 1.0)


@dataclass(frozen=True)
class Ladder:
    """Each student is cut from the one before, so that it keeps what that one learnt."""

    start: Checkpoint
    shapes: list[Shape]

    @classmethod
    def of(cls, start: Checkpoint, rungs: Iterable[tuple[float, float]]) -> Ladder:
        shapes = {Shape.of(start.config, *rung): rung for rung in reversed(list(rungs))}
        cut = [shape for shape, rung in shapes.items() if rung == WHOLE or shape != Shape.of(start.config)]
        return cls(start, sorted(cut, reverse=True))


# Trains a student of this shape from a checkpoint or from an earlier student. None means that time is up.
Attempt = Callable[[Checkpoint | Trial, Shape], Trial | None]


def search(ladders: Iterable[Ladder], attempt: Attempt, max_drop: float) -> None:
    """Go down a ladder until a student is clearly too weak, and then give the near misses a second pass.

    The next ladder is for when no student qualifies. Few are judged, so few can pass by luck.
    """
    for ladder in ladders:
        hopeful: list[tuple[Trial, Shape]] = []
        for shape in ladder.shapes:
            if (trial := attempt(hopeful[-1][0] if hopeful else ladder.start, shape)) is None:
                return
            if not trial.may_qualify(max_drop):
                break
            hopeful.append((trial, shape))
        best = fastest([trial for trial, _ in hopeful], max_drop)
        for near_miss, shape in hopeful:
            if near_miss.speed > (best.speed if best else 1):
                if (trial := attempt(near_miss, shape)) is None:
                    return
                if not trial.qualifies(max_drop):
                    break
                best = trial
        if best:
            return


def fastest(trials: Sequence[Trial], max_drop: float) -> Trial | None:
    return max((one for one in trials if one.qualifies(max_drop)), key=lambda one: one.speed, default=None)
