"""The `connxr` preset."""

from ...oracles.preset import Preset
from ...oracles.protocol import Traits
from ...runners.job import MODEL_FILE

PRESET = Preset(
    name="connxr",
    summary="cONNXr: load a model with one input, and run it",
    advice="Build it from its source with `make connxr`, and put build/connxr on PATH.",
    program="connxr",
    arguments=lambda settings, model, _: [MODEL_FILE, "inputs/input_0.pb"],
    traits=lambda settings: Traits(single_input=True),
)
