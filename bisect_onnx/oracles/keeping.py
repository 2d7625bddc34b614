"""What an oracle that can keep nodes in float says about itself, and the files through which it is asked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

# Among a job's files. The drivers of the presets know these names too.
KEEP_FILE = "keep.txt"  # the names of the nodes to keep in float, one on each line
HELD_OUT = "held_out"  # a folder with 0.npz, 1.npz and so on: the samples to run, by input name
PROBES_FILE = "probes.json"  # the inner tensors whose values on the first of those samples are wanted, if any
# In its `outputs` folder, beside an .npz file with the results for each of those samples. Each is optional.
CONVERTED = "converted.onnx"
PROBED = "probed.npz"  # the values of the probes, by their positions
OWN_NAMES = "kept.json"  # what the quantizer was told to keep, in its own names


@dataclass(frozen=True)
class Scheme:
    """How a quantizer rounds, near enough to tell which nodes to try first."""

    is_half: bool = False  # to float16, and not to integers
    is_dynamic: bool = False  # only the operands of products and convolutions
    per_channel: bool = False  # each output channel of a weight has its own scale
    activation_bits: int = 8
    weight_bits: int = 8


STATIC, DYNAMIC, HALF = Scheme(), Scheme(is_dynamic=True), Scheme(is_half=True)


@dataclass(frozen=True)
class Keeping:
    schemes: Sequence[Scheme]  # several, if it is not known which one is the quantizer's
    calibrates: bool  # with the samples that it is given
    # The code that makes the user's own conversion keep these names, for a model at this path.
    lines: Callable[[Sequence[str], str], str] | None = None
    runs_one_sample: bool = False  # it reads inputs/input_N.npy and writes outputs/output_N.npy, as for `--compare`
    float_is_half: bool = False  # what it keeps is computed in float16


def python_list(names: Sequence[str]) -> str:
    """A literal with one name on each line."""
    return "[\n" + "".join(f"    {name!r},\n" for name in names) + "]"
