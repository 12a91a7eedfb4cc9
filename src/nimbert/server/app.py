"""All the routes, behind the guard."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from nimbert.server import openai, own, replies, tei
from nimbert.server.guard import Guard
from nimbert.server.served import Served
from nimbert.version import __version__


def build(served: Served, api_key: str | None, *, local_only: bool) -> FastAPI:
    # The pages that show OpenAPI would load scripts from elsewhere, and telemetry's logs could quote a text.
    quiet: Any = dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False)
    app = FastAPI(title="nimbert", version=__version__, docs_url=None, redoc_url=None, telemetry=quiet)
    for family in (openai, tei, own):
        app.include_router(family.routes(served))

    @app.get("/metrics", tags=["Prometheus"])
    async def metrics() -> Response:
        return Response(generate_latest(served.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, problem: RequestValidationError) -> Response:
        return replies.error(request.scope["path"], 422, _describe(problem.errors()))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, problem: HTTPException) -> Response:
        return replies.error(request.scope["path"], problem.status_code, problem.detail, problem.headers)

    app.add_middleware(Guard, served.room, served.metrics, api_key, local_only)
    return app


def _describe(errors: Any) -> str:
    """Of the complaints about each form that a value might take, the one that got furthest."""
    error = max(errors, key=lambda one: (not one["type"].endswith("_type"), len(one["loc"])))
    if error["type"] == "json_invalid":
        return "the body is not JSON"
    name, *inner = error["loc"][1:] or ["the body"]
    place = f"{name}" + "".join(f"[{part}]" for part in inner if isinstance(part, int))
    return f"{place}: {error['msg']}" + (f": {inner[-1]}" if inner and error["type"] == "missing" else "")
