"""JSON, and errors in the form that each family of clients reads."""

from collections.abc import Mapping

import orjson
from fastapi import Response

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_OPENAI_TYPES = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}
_TEI_TYPES = {429: "Overloaded", 500: "Backend"}


def encoded(content: object) -> bytes:
    return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)


def reply(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(encoded(content), status, headers, "application/json")


def error_body(path: str, status: int, message: str) -> dict[str, object]:
    message = message.encode(errors="replace").decode()
    if not path.startswith("/v1/"):
        return {"error": message, "error_type": _TEI_TYPES.get(status, "Validation")}
    kind = _OPENAI_TYPES.get(status, "invalid_request_error")
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def error(path: str, status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return reply(error_body(path, status, message), status, headers or _HEADERS.get(status))
