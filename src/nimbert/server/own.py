"""nimbert's own routes, which serve any task."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from nimbert import pages
from nimbert.api.explaining import as_json
from nimbert.api.rows import plain
from nimbert.generation.settings import Decoding
from nimbert.generation.text import Finish
from nimbert.runtime.explaining import Occlusion, Word
from nimbert.runtime.model import Model
from nimbert.server.bodies import Body, Pair, Several, Stops, String
from nimbert.server.replies import reply
from nimbert.server.served import Served, name_of, own_task, writes
from nimbert.tasks.answer import Answer
from nimbert.tasks.classify import Label
from nimbert.tasks.correct import Correction
from nimbert.tasks.fill import Filled
from nimbert.tasks.multilabel import Labels
from nimbert.tasks.regress import Value
from nimbert.tasks.tag import Entities
from nimbert.tasks.zero_shot import infers
from nimbert.text.tokenizer import Text
from nimbert.text.windows import Long

_Short = Annotated[str, Field(max_length=500)]
_EXPLANATION_BYTES = 4 << 20


class Question(Body):
    question: String
    context: String


class Choosing(Body):
    """What is left out is as the model says."""

    max_new_tokens: int | None = None
    min_new_tokens: int | None = None
    beams: int | None = None
    length_penalty: float | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None
    no_repeat_ngram: int | None = None
    stop: Stops = None
    seed: int = 0
    prefix: _Short | None = None


class PredictRequest(Body):
    model: str | None = None
    inputs: String | Question | Several[String | Pair | Question]
    labels: Annotated[list[_Short], Field(max_length=100)] | None = None
    template: _Short | None = None
    all_scores: bool = False
    top_k: int | None = None
    long: Long | None = None
    decoding: Choosing | None = None

    def suits(self, model: Model) -> bool:
        return (self.labels is None or infers(own_task(model))) and (self.decoding is None or writes(model))


class Vector(BaseModel):
    vector: list[float]


class Written(BaseModel):
    text: str
    finish: Finish


class PredictResponse(BaseModel):
    model: str
    task: str
    results: list[Label | Labels | Value | Entities | Answer | Correction | Filled | Vector | Written]


class ExplainRequest(Body):
    model: str | None = None
    input: String | Pair | Question
    label: str | None = None


class Attention(BaseModel):
    shape: tuple[int, int, int, int] = Field(description="Layers, heads, queries and keys.")
    bytes: str = Field(description="In base64. Each is 255 times the square root of a probability.")


class ExplainResponse(BaseModel):
    texts: list[str]
    label: str | None
    score: float | None
    words: list[Word]
    tokens: list[str]
    attention: Attention | None


def routes(served: Served) -> APIRouter:
    router = APIRouter(tags=["nimbert"])
    playground = pages.page("playground")

    @router.get("/", include_in_schema=False)
    async def page() -> Response:
        return Response(playground, media_type="text/html", headers={"X-Frame-Options": "DENY"})

    @router.post("/v1/predict", response_model=PredictResponse)
    async def predict(body: PredictRequest) -> Response:
        """A result for each input, with the fields of the model's task."""
        texts = list(map(_text, body.inputs if isinstance(body.inputs, list) else [body.inputs]))
        model = served.model(body.model, body.suits, "take those options", texts)
        task = model.runner.task(model.task if body.labels is None else None, body.labels, body.template)
        detail = model.runner.detail(task, body.all_scores, body.top_k)
        if detail.decoding is not None:
            decoding: Any = body.decoding.model_dump() if body.decoding else Decoding()
            results: list[Any] = await served.written(
                model, await served.searches(model, texts, decoding, body.long)
            )
        else:
            results = (await served.run(model, task, texts, detail, body.long)).results
        rows = [
            {
                name: plain(getattr(result, name))
                for name in task.fields(detail, pairs=not isinstance(text, str))
            }
            for text, result in zip(texts, results, strict=True)
        ]
        return reply({"model": name_of(model), "task": task.name, "results": rows})

    @router.post("/v1/explain", response_model=ExplainResponse)
    async def explain(body: ExplainRequest) -> Response:
        """The weight of each word in the result, and the attention of every head."""
        model = served.model(body.model, texts=[text := _text(body.input)])
        occlusion = Occlusion(model.runner, text, body.label)
        with served.room.taken(_EXPLANATION_BYTES):
            done = await served.run(model, own_task(model), occlusion.variants, None, None)
            return reply(
                await asyncio.to_thread(lambda: as_json(occlusion.explanation(done.results, model.inspect)))
            )

    return router


def _text(given: str | list[str] | Question) -> Text:
    if isinstance(given, Question):
        return given.question, given.context
    return given if isinstance(given, str) else (given[0], given[1])
