"""What can be said of a model that has passed: what ran it, whether it agrees, and what was not seen."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..legalize.stages import Stages
from ..oracles.command import CommandOracle
from ..oracles.protocol import Oracle
from ..output.results.workaround import Assurance
from ..output.text import count


@dataclass(frozen=True)
class Checks:
    stages: Stages
    is_lossy: bool  # the oracle quantizes, and the user has not asked for a comparison
    why_unrun: str  # why nothing can run what was converted, if that is known

    def of_passing(self, unsteady: Sequence[str], is_flat: bool) -> Assurance:
        """`unsteady` are the outputs that rounding decides. If `is_flat`, all are almost uniform on the samples."""
        run_by = [_describe(testbed.oracle) for testbed in self.stages.testbeds if testbed.settings.compare]
        caveats = [*self.caveats(is_flat), *map(_unsteady_caveat, () if self.is_lossy else unsteady)]
        return Assurance(caveats, run_by, bool(run_by) and not (unsteady or self.is_lossy))

    def given_up(self) -> list[str]:
        if not (seconds := self.stages.given_up):
            return []
        return [
            f"The oracle had not ended after {max(seconds):.0f} s on {count(len(seconds), 'changed model')}, and "
            "was taken to hang. If it is only slow, run this again with a --timeout that a healthy conversion meets."
        ]

    def caveats(self, is_flat: bool) -> list[str]:
        """Caveats about what the stages could not see."""
        if self.is_lossy and len(self.stages.testbeds) > 1:
            return ["What was quantized loads and runs, but its accuracy was not judged. See: onnx-bisect precision"]
        if any(testbed.settings.compare for testbed in self.stages.testbeds):
            flat = "The outputs are almost uniform on the samples, so their agreement shows little. Give --inputs."
            return [flat] if is_flat else []
        why = self.why_unrun or "The oracle gives no outputs."
        unrun = f"What was converted has not been run, so check that it loads and agrees. {why}"
        return [unrun, *filter(None, [" ".join(line.strip() for line in self.stages.remarks)])]


def _unsteady_caveat(output: str) -> str:
    return (
        f"The converter's rounding alone can change the output {output} by much of its range, as when TopK or ArgMax "
        "chooses among nearly equal values. So it was not shown to agree, and may well differ."
    )


def _describe(oracle: Oracle) -> str:
    if isinstance(oracle, CommandOracle):
        return "your command"
    rows = oracle.describe()
    return rows.get("Converter", "the oracle") + (f" ({rows['Settings']})" if rows.get("Settings") else "")
