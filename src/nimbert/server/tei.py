"""The routes of text-embeddings-inference. Each goes to the first model that can do its job."""

from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Response
from pydantic import Field

from nimbert.checkpoints.prompts import named_prompts
from nimbert.errors import check_choice
from nimbert.runtime.model import Model, relevance
from nimbert.server.batcher import BATCH_TOKENS
from nimbert.server.bodies import Body, Several, String, listed
from nimbert.server.limits import MOST_INPUTS, MOST_REQUESTS
from nimbert.server.replies import reply
from nimbert.server.served import Served, embeds, name_of, own_task
from nimbert.tasks.classify import Classify
from nimbert.tasks.embed import Embed
from nimbert.tasks.shared import Pooled, sigmoid, softmax
from nimbert.text.tokenizer import Text
from nimbert.text.windows import Long
from nimbert.version import __version__

_OneOrPair = Annotated[list[String], Field(min_length=1, max_length=2)]


class _Request(Body):
    truncate: bool | None = None
    truncation_direction: Literal["right", "Right"] = "right"
    parameters: Body | None = None  # the hub's client sends it empty

    @property
    def long(self) -> Long | None:
        return None if self.truncate is None else "truncate" if self.truncate else "window"


class EmbedRequest(_Request):
    inputs: String | Several[String]
    normalize: bool = True
    dimensions: int | None = None
    prompt_name: Annotated[str, Field(max_length=100)] | None = None


class ScoreRequest(_Request):
    inputs: String | _OneOrPair | Several[_OneOrPair] = Field(
        description="A text, a pair, or a list of lists."
    )
    raw_scores: bool = False


class RerankRequest(_Request):
    query: String
    texts: Several[String]
    raw_scores: bool = False
    return_text: bool = False


def routes(served: Served) -> APIRouter:
    router, first = APIRouter(tags=["text-embeddings-inference"]), served.model(None)

    @router.post("/embed")
    async def embed(body: EmbedRequest) -> Response:
        model = served.model(None, embeds, "embed")
        if body.prompt_name is not None:
            check_choice("prompt_name", body.prompt_name, list(named_prompts(model.checkpoint)))
        task = Embed.of(model.checkpoint, None, body.normalize, body.prompt_name, body.dimensions)
        return reply((await served.run(model, task, listed(body.inputs), None, body.long)).results)

    @router.post("/predict")
    async def predict(body: ScoreRequest) -> Response:
        given = [body.inputs] if isinstance(body.inputs, str) else body.inputs
        batch = [one for one in given if isinstance(one, list)]
        texts = list(map(_text, batch or [[one for one in given if isinstance(one, str)]]))
        model = served.model(None, _scores, "score labels", texts)
        task = own_task(model)
        logits = np.array((await served.run(model, task, texts, None, body.long)).results)
        scores = (
            logits if body.raw_scores else softmax(logits) if isinstance(task, Classify) else sigmoid(logits)
        )
        ranked = [
            [{"score": row[i], "label": task.classes[i]} for i in np.argsort(-row, kind="stable")]
            for row in scores
        ]
        return reply(ranked if batch else ranked[0])

    @router.post("/rerank")
    async def rerank(body: RerankRequest) -> Response:
        model = served.model(None, lambda model: model.reranks, "rerank")
        done = await served.run(
            model, own_task(model), [(body.query, text) for text in body.texts], None, body.long
        )
        logits = np.array([relevance(row) for row in done.results], np.float32)
        scores = logits if body.raw_scores else sigmoid(logits)
        return reply(
            [
                {"index": i, "score": scores[i]} | ({"text": body.texts[i]} if body.return_text else {})
                for i in np.argsort(-logits, kind="stable").tolist()
            ]
        )

    if embeds(first) or _scores(first):  # the hub's client posts to the bare address
        router.post("/", include_in_schema=False)(embed if embeds(first) else predict)

    facts = _info(first)

    @router.get("/info")
    async def info() -> Response:
        return reply(facts)

    @router.get("/health")
    async def health() -> Response:
        return Response()

    return router


def _scores(model: Model) -> bool:
    return isinstance(own_task(model), Pooled)


def _text(sides: list[str]) -> Text:
    return sides[0] if len(sides) == 1 else (sides[0], sides[1])


def _info(model: Model) -> dict[str, object]:
    info, task, labels = model.info(), own_task(model), model.labels
    names = {
        "id2label": {str(i): label for i, label in enumerate(labels)},
        "label2id": {label: i for i, label in enumerate(labels)},
    }
    kind = "reranker" if len(labels) == 1 and model.reranks else "classifier"
    return {
        **dict.fromkeys(("model_id", "served_model_name"), name_of(model)),
        "model_dtype": info.precision,
        "model_type": {"embedding": {"pooling": task.pooling}} if isinstance(task, Embed) else {kind: names},
        "max_concurrent_requests": MOST_REQUESTS,
        "max_input_length": info.max_tokens,
        "max_batch_tokens": BATCH_TOKENS,
        "max_client_batch_size": MOST_INPUTS,
        "auto_truncate": model.runner.reading(task, None).long == "truncate",
        "tokenization_workers": model.runner.engine.threads,
        "version": __version__,
        **dict.fromkeys(("model_sha", "max_batch_requests", "sha", "docker_label")),
    }
