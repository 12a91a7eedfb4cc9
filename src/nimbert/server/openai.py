"""OpenAI's routes for embeddings, completions and models."""

import base64
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse
from pydantic import Field, field_validator

from nimbert.generation.search import Search
from nimbert.generation.settings import Decoding
from nimbert.generation.text import Generated
from nimbert.runtime.model import Model
from nimbert.server.bodies import Body, Several, Stops, String, listed
from nimbert.server.guard import explained
from nimbert.server.limits import Refusal
from nimbert.server.replies import encoded, error_body, reply
from nimbert.server.served import Served, embeds, name_of, own_task, writes
from nimbert.tasks.embed import Embed

_Zero = Annotated[float, Field(ge=0, le=0)]
_COMPLETIONS = "/v1/completions"


class _Request(Body):
    model: str | None = None
    user: str | None = None

    @field_validator("input", "prompt", mode="before", check_fields=False)
    @classmethod
    def _refuse_token_ids(cls, given: Any) -> Any:
        match given:
            case [int(), *_] | [[int(), *_], *_]:
                raise Refusal(
                    400,
                    "send texts, since another tokenizer's ids mean nothing to this model; "
                    "in LangChain, pass check_embedding_ctx_length=False",
                )
        return given


class EmbeddingRequest(_Request):
    input: String | Several[String]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None


class StreamOptions(Body):
    include_usage: bool = False


class CompletionRequest(_Request):
    """The options after `stream_options` are taken only at the values that ask for nothing."""

    prompt: String | Several[String]
    max_tokens: Annotated[int, Field(ge=1)] | None = 16
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: float | None = None
    stop: Stops = None
    seed: int | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    best_of: Literal[1] | None = None
    echo: Literal[False] | None = None
    frequency_penalty: _Zero | None = None
    presence_penalty: _Zero | None = None
    logit_bias: Annotated[dict[str, float], Field(max_length=0)] | None = None
    logprobs: None = None
    suffix: None = None

    def decoding(self) -> Decoding:
        return Decoding(
            max_new_tokens=self.max_tokens,
            min_new_tokens=0,
            beams=1,
            temperature=1 if self.temperature is None else self.temperature,
            top_k=0,
            top_p=1 if self.top_p is None else self.top_p,
            stop=self.stop,
            seed=(self.seed or 0) % 2**64,
        )


def routes(served: Served) -> APIRouter:
    router, started = APIRouter(tags=["OpenAI"]), int(time.time())

    def card(model: Model) -> dict[str, object]:
        own = {"task": model.task, "pairs": model.runner.takes_pairs(own_task(model)), "labels": model.labels}
        return {"id": name_of(model), "object": "model", "created": started, "owned_by": "nimbert", **own}

    @router.post("/v1/embeddings")
    async def embeddings(body: EmbeddingRequest) -> Response:
        model = served.model(body.model, embeds, "embed")
        task = own_task(model)
        if body.dimensions is not None and body.dimensions != model.dimensions:  # OpenAI's have unit length
            task = Embed.of(model.checkpoint, normalize=True, dimensions=body.dimensions)
        done = await served.run(model, task, listed(body.input), None, None)
        packed = body.encoding_format == "base64"
        vectors = (
            [base64.b64encode(row.astype("<f4")).decode() for row in done.results] if packed else done.results
        )
        data = [{"object": "embedding", "index": i, "embedding": vector} for i, vector in enumerate(vectors)]
        usage = {"prompt_tokens": done.tokens, "total_tokens": done.tokens}
        return reply({"object": "list", "data": data, "model": name_of(model), "usage": usage})

    @router.post(_COMPLETIONS)
    async def completions(body: CompletionRequest) -> Response:
        model = served.model(body.model, writes, "write")
        if body.stream_options and not body.stream:
            raise Refusal(422, "stream_options needs stream")
        searches = await served.searches(
            model, listed(body.prompt), body.decoding(), None, reseed=body.seed is None
        )
        head = {
            "id": f"cmpl-{secrets.token_hex(12)}",
            "object": "text_completion",
            "created": int(time.time()),
        }
        head["model"] = name_of(model)
        if body.stream:
            counted = bool(body.stream_options and body.stream_options.include_usage)
            return StreamingResponse(
                events(model, searches, head, counted=counted), media_type="text/event-stream"
            )
        choices = [_choice(i, one.text, one) for i, one in enumerate(await served.written(model, searches))]
        return reply(head | {"choices": choices, "usage": _usage(searches)})

    async def events(
        model: Model, searches: list[Search], head: dict[str, Any], *, counted: bool
    ) -> AsyncIterator[bytes]:
        try:
            async with aclosing(served.write(model, searches, streamed=True)) as pieces:
                async for piece in pieces:
                    yield _event(head | {"choices": [_choice(*piece)]})
        except Exception as problem:  # the status has been sent
            yield _event(error_body(_COMPLETIONS, *explained(problem)))
            return
        if counted:
            yield _event(head | {"choices": [], "usage": _usage(searches)})
        yield b"data: [DONE]\n\n"

    @router.get("/v1/models")
    async def models() -> Response:
        return reply({"object": "list", "data": list(map(card, served.models.values()))})

    @router.get("/v1/models/{name:path}")
    async def one_model(name: str) -> Response:
        return reply(card(served.model(name)))

    return router


def _choice(index: int, text: str, result: Generated | None) -> dict[str, object]:
    finish = result and ("length" if result.finish == "length" else "stop")
    return {"index": index, "text": text, "logprobs": None, "finish_reason": finish}


def _usage(searches: Sequence[Search]) -> dict[str, int]:
    read, written = (
        sum(one.size for one in searches),
        sum(len(one.result.tokens) for one in searches if one.result),
    )
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _event(content: object) -> bytes:
    return b"data: " + encoded(content) + b"\n\n"
