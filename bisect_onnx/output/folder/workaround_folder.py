"""The folder that `workaround` writes."""

import filecmp
from typing import Any

from .ownership import FAILURES
from .result_folder import ResultFolder

OFFERS, SPLIT = "offers", "split"


class WorkaroundFolder(ResultFolder):
    details, further = "workaround.json", (SPLIT, OFFERS, FAILURES)

    def _holds_own_work(self, old: dict[str, Any]) -> bool:
        """Users put their own code and converted models into `split`."""
        files = (
            path for path in (self.path / SPLIT).rglob("*") if not path.is_dir() and path.parent.name != "__pycache__"
        )
        return not all(
            (twin := self.next / path.relative_to(self.path)).is_file() and filecmp.cmp(path, twin, shallow=False)
            for path in files
        )
