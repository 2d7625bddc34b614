"""Read the values of `-O KEY=VALUE`."""

import ast
import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import BadInput

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
RUN = {"run": "true also runs the result (default false; true with --compare)"}
STATIC = {"static": "true fixes the shapes to those of the samples (default false; true with --input-shape)"}


def literal(text: str) -> Any:
    """A number, a truth value or a list, as Python writes it. Anything else stays text."""
    try:
        value = BOOLEANS[text.lower()] if text.lower() in BOOLEANS else ast.literal_eval(text)
        return json.loads(json.dumps(value))
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return text


def names(text: str) -> list[str]:
    """A list of names, with or without brackets and quotes."""
    if isinstance(value := literal(text), list):
        return list(map(str, value))
    return [name.strip(" '\"") for name in text.strip("[]").split(",")]


def switch(options: Mapping[str, str], key: str) -> bool:
    if (value := literal(options.get(key, "false"))) not in (True, False):
        raise BadInput(f"{key}={options[key]} is neither true nor false.", f"Use -O {key}=true.")
    return bool(value)


def with_choices(options: Mapping[str, str], **choices: Sequence[str]) -> dict[str, Any]:
    """All the options, of which those in `choices` must have an allowed value."""
    for key, allowed in choices.items():
        if options.get(key, allowed[0]) not in allowed:
            raise BadInput(f"There is no {key}={options[key]}.", f"Use one of: {', '.join(allowed)}")
    return dict(options)


def rows(key: str, value: Any) -> list[list[float]]:
    """A list of numbers for each input. One list alone stands for the first input's."""
    try:
        nested = value if isinstance(value[0], list) else [value]
        if all(row and all(isinstance(number, int | float) for number in row) for row in nested):
            return list(nested)
    except (TypeError, ValueError, IndexError, KeyError):
        pass
    raise BadInput(f"{key}={value} is not a list of numbers.", f"Write it as in: -O '{key}=[[1,2,3]]'")


def normalization(settings: Mapping[str, Any]) -> tuple[list[list[float]], list[list[float]]]:
    """The means and the scales that `mean_values` and `std_values` give, with a row for each input."""
    means, deviations = (rows(key, settings[key]) if settings.get(key) else [] for key in ("mean_values", "std_values"))
    if any(0 in row for row in deviations):
        raise BadInput("std_values has a 0, and values are divided by it.", "Give numbers other than 0.")
    return means, [[1 / number for number in row] for row in deviations]


def switches(options: Mapping[str, str], *keys: str) -> dict[str, Any]:
    """The truth value of each of these keys that `options` has."""
    return {key: switch(options, key) for key in keys if key in options}


def numbers(options: Mapping[str, str], **allowed: range) -> dict[str, int]:
    """The whole number of each of these keys that `options` has."""
    for key, span in allowed.items():
        if key in options and not (options[key].isdecimal() and int(options[key]) in span):
            raise BadInput(f"There is no {key}={options[key]}.", f"Use a whole number from {span[0]} to {span[-1]}.")
    return {key: int(options[key]) for key in allowed if key in options}


def shell_words(options: Mapping[str, str], key: str) -> list[str]:
    try:
        return shlex.split(options.get(key, ""))
    except ValueError as error:
        raise BadInput(f"{key}={options[key]} cannot be split: {error}.", "Check its quotes.") from None


def flags(options: Mapping[str, str]) -> dict[str, list[str]]:
    """The words of the option `flags`, if `options` has it. They can name files, so that option is never harmless."""
    return {"flags": shell_words(options, "flags")} if "flags" in options else {}


def needs_samples(settings: Mapping[str, Any], model: object) -> bool:
    """For a preset with the options `RUN` and `STATIC`."""
    return bool(settings.get("run") or settings.get("static"))
