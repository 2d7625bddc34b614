"""What the files that users write have in common: strict tables, and mistakes that are reported by their key."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator


class Table(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError(f"{data!r} should be a table")
        for key in data:
            check_choice(key, [field.alias or name for name, field in cls.model_fields.items()], "key")
        return data


def check_choice(value: str, choices: Any, what: str) -> str:
    if value not in choices:
        raise ValueError(f"there is no {what} {value!r} (use one of: {', '.join(choices)})")
    return value


def one_of(choices: Any, what: str) -> AfterValidator:
    return AfterValidator(lambda value: check_choice(value, choices, what))


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError(f"{text!r} has a NUL character")
    return text


Text = Annotated[str, AfterValidator(_without_nul)]


def describe(error: Exception) -> str:
    """The first mistake, after its place: `models[1].timeout: True should be a valid number`."""
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"]).lstrip(".")
    problem = first["msg"].removeprefix("Value error, ").replace("Input", repr(first["input"])[:80], 1)
    return f"{place} is missing" if first["type"] == "missing" else f"{place}: {problem}".removeprefix(": ")
