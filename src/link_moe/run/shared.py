"""A run that several processes train, and that only the first reads and writes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from link_moe.errors import LinkMoeError
from link_moe.processes import Ranks
from link_moe.run.folder import Run, Value
from link_moe.run.storage import Compute
from link_moe.tasks.ranking import RankingSet


class SharedRun(Run):
    """Rank 0 looks for each result in the folder. The others help to compute what it lacks, and get what it has."""

    def __init__(self, path: str | Path | None, ranks: Ranks) -> None:
        super().__init__(None if ranks.own else path)
        self.ranks = ranks

    def _saved_model(self, name: str, key: str) -> dict[str, Any] | None:
        try:
            found: Any = super()._saved_model(name, key)
        except LinkMoeError as error:
            found = error
        if isinstance(found := self.ranks.of_first(found), LinkMoeError):
            raise found
        return found

    def _kept(
        self, name: str, read: Callable[[Path], Value], write: Callable[[Path, Value], None], make: Callable[[], Value]
    ) -> Value:
        return self.ranks.led(lambda together: Run._kept(self, name, read, write, together), make)

    def _kept_rows(self, name: str, held_out: RankingSet, model: str, compute: Compute) -> np.ndarray:
        return self.ranks.led(lambda together: Run._kept_rows(self, name, held_out, model, together), compute)
