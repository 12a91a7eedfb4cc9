"""The models that a server holds, and the calls that its routes make on them."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from functools import partial
from pathlib import Path

from nimbert.errors import NimbertError
from nimbert.generation.search import Search
from nimbert.generation.settings import Decoding
from nimbert.generation.text import Generated
from nimbert.runtime.inputs import slabs
from nimbert.runtime.model import Model
from nimbert.server.batcher import Batcher, Done, Work
from nimbert.server.costs import BYTES_A_RESULT, result_bytes
from nimbert.server.limits import Refusal, Room
from nimbert.server.metrics import Metrics
from nimbert.server.scribe import Piece, Scribe
from nimbert.tasks.embed import Embed
from nimbert.tasks.task import Detail, Task
from nimbert.tasks.write import Writing
from nimbert.text.tokenizer import Text
from nimbert.text.windows import Long


def name_of(model: Model) -> str:
    """A hub name, or a folder's without its place."""
    address = Path(model.checkpoint.address)
    return address.name if address.is_absolute() else model.checkpoint.address


def own_task(model: Model) -> Task:
    return model.runner.task(model.task)


def embeds(model: Model) -> bool:
    return model.task == Embed.name


def writes(model: Model) -> bool:
    return isinstance(own_task(model), Writing)


def _refuses(texts: Sequence[Text], model: Model) -> bool:
    return any(model.runner.takes_pairs(own_task(model)) is isinstance(text, str) for text in texts)


class Served:
    def __init__(self, models: Sequence[Model]) -> None:
        self.models, self.room = {name_of(model): model for model in models}, Room()
        if len(self.models) < len(models):
            raise NimbertError("two of the models have one name: rename a folder")
        self.metrics, threads = Metrics(self.room), max(model.runner.engine.threads for model in models)
        self.batcher = Batcher(threads, self.metrics)
        self._scribes = {
            model: Scribe(partial(model.runner.engine.decoder, model.runner.writing), threads, self.metrics)
            for model in filter(writes, models)
        }
        for model in models:
            model.runner.warns_of_long = False  # the metrics count them
            model.warm_up()

    def model(
        self,
        name: str | None,
        fits: Callable[[Model], bool] = bool,
        job: str = "",
        texts: Sequence[Text] = (),
    ) -> Model:
        """The one named, or else the first that fits. A name only ever picks among those already loaded."""
        if name is not None and name not in self.models:
            raise Refusal(404, f"there is no such model here; the models are {', '.join(self.models)}")
        choices = self.models.values() if name is None else [self.models[name]]
        # If none takes such texts, the first will say why.
        if (model := min(filter(fits, choices), key=partial(_refuses, texts[:1]), default=None)) is None:
            raise Refusal(422, f"{name} cannot {job}" if name else f"no model here can {job}")
        return model

    async def run(
        self, model: Model, task: Task, texts: Sequence[Text], detail: Detail | None, long: Long | None
    ) -> Done:
        for _ in slabs(texts, pairs=model.runner.takes_pairs(task), problem=task.problem):
            pass  # here a refusal names the text's place in its own request
        with self.room.taken(result_bytes(task, texts, detail or Detail())):
            return await self.batcher.run(Work(model.runner, task, detail, long), texts)

    async def searches(
        self,
        model: Model,
        prompts: Sequence[Text],
        decoding: Decoding,
        long: Long | None,
        *,
        reseed: bool = False,
    ) -> list[Search]:
        """A few at a time, so that other requests get their turn. With `reseed`, equal prompts draw apart."""
        found: list[Search] = []

        def add(part: list[Text]) -> None:
            for prompt in part:
                writer = model.runner.writer(
                    decoding | {"seed": secrets.randbits(63)} if reseed else decoding, long
                )
                if problem := writer.problem(prompt):
                    raise NimbertError(f"item {len(found)}: {problem.partition(', or pass')[0]}")
                found.extend(writer.searches([prompt]))

        with self.room.taken(BYTES_A_RESULT * len(prompts)):
            for part in slabs(prompts, pairs=False, threads=1 / 8):
                await asyncio.to_thread(add, part)
        return found

    async def write(
        self, model: Model, searches: Sequence[Search], *, streamed: bool
    ) -> AsyncGenerator[Piece]:
        with self.room.taken(BYTES_A_RESULT * len(searches)):
            async with aclosing(self._scribes[model].write(searches, streamed=streamed)) as pieces:
                async for piece in pieces:
                    yield piece

    async def written(self, model: Model, searches: Sequence[Search]) -> list[Generated]:
        results = {piece.prompt: piece.result async for piece in self.write(model, searches, streamed=False)}
        return [result for _, result in sorted(results.items()) if result]
