"""The `connxr` preset."""

from ...oracles.preset import Preset
from ...oracles.protocol import Traits
from ...runners.job import MODEL_FILE
from ..options import flags

PRESET = Preset(
    name="connxr",
    summary="cONNXr: load a model with one input, and run it",
    advice="Build it from its source with `make connxr`, and put build/connxr on PATH.",
    options={"flags": "further arguments for connxr, after the model and its input"},
    settings=flags,
    program="connxr",
    arguments=lambda settings, model, _: [MODEL_FILE, "inputs/input_0.pb", *settings.get("flags", ())],
    traits=lambda settings: Traits(single_input=True),
)
