"""What the bodies of requests are made of."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from nimbert.server.limits import MOST_CHARACTERS, MOST_INPUTS, Refusal

String = Annotated[str, Field(max_length=MOST_CHARACTERS)]
Pair = Annotated[list[String], Field(min_length=2, max_length=2)]
type Several[Item] = Annotated[list[Item], Field(min_length=1, max_length=MOST_INPUTS)]
Stop = Annotated[str, Field(max_length=100)]
Stops = Stop | Annotated[list[Stop], Field(max_length=16)] | None


class Body(BaseModel):
    """An option that is not known is refused, not ignored."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, given: Any) -> Any:
        """At the first, since a complaint about each could take a hundred times the body's memory."""
        for name in given if isinstance(given, dict) else ():
            if name not in cls.model_fields:
                raise Refusal(422, f"{name[:100]}: this option is not supported")
        return given


def listed[Item](given: str | list[Item]) -> list[Item | str]:
    return [given] if isinstance(given, str) else list(given)
