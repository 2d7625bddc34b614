"""From parsed arguments to what the operations take."""

from argparse import Namespace
from dataclasses import fields
from typing import Any

from ..engine.settings import Settings
from ..oracles.resolve import OracleRequest


def request_of(arguments: Namespace) -> OracleRequest:
    given, options = vars(arguments), dict(arguments.oracle_option)
    spec, python = given.get("oracle", ""), given.get("oracle_python")
    return OracleRequest(spec, options, python, arguments.extras, given.get("preload", ()))


def settings_of(arguments: Namespace) -> dict[str, Any]:
    """Only those that the user gave."""
    given = vars(arguments) | {"input_shapes": dict(getattr(arguments, "input_shape", ())) or None}
    return {field.name: given[field.name] for field in fields(Settings) if given.get(field.name) is not None}
