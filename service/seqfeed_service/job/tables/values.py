"""The base of every table in the job file, and the types of values that several tables have."""

from typing import Annotated, Any

import pydantic
from pydantic import BaseModel, ConfigDict, ValidationError, WrapValidator


class Expected:
    """A validator for a key that takes several forms. It gives one message instead of one each."""

    def __init__(self, what: str) -> None:
        self.what = what

    def __call__(self, value: Any, handler: pydantic.ValidatorFunctionWrapHandler, /) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"should be {self.what}") from None


def expects(what: str) -> WrapValidator:
    return WrapValidator(Expected(what))


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def int_if_whole(value: Any) -> Any:
    """Turn a whole float into an int, since many tools write 16000 as 16000.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Count = Annotated[int, pydantic.Field(ge=0, lt=1 << 48)]
Positive = Annotated[int, pydantic.Field(gt=0, lt=1 << 48)]
Length = Annotated[int, pydantic.Field(gt=0, lt=1 << 31)]
Amount = Annotated[float, pydantic.Field(ge=0, lt=1e18)]
AboveZero = Annotated[float, pydantic.Field(gt=0, lt=1e18)]
Fraction = Annotated[float, pydantic.Field(ge=0, le=1)]
Text = Annotated[str, pydantic.Field(min_length=1)]
Names = Annotated[list[Text], pydantic.BeforeValidator(listed), pydantic.Field(min_length=1)]
Call = Annotated[
    str, pydantic.Field(pattern=r"^[\w.]+:[\w.]+$"), expects('written as "module:function"')
]
ByField = Annotated[
    Length | Annotated[dict[str, Length], pydantic.Field(min_length=1)],
    expects("a whole number above 0, or a table of them by field"),
]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)

    def given(self, *keys: str) -> list[str]:
        """Return those of `keys` that the job file sets."""
        return [key for key in keys if key in self.model_fields_set]
