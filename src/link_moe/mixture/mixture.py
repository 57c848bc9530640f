"""A trained mixture, opened from its run folder."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from link_moe.data.delimited import read_pairs
from link_moe.data.id_pairs import IdPairs
from link_moe.errors import LinkMoeError, unknown_name
from link_moe.experts.base import Expert
from link_moe.experts.registry import expert_class, expert_names
from link_moe.gate.inputs import GateInputs
from link_moe.gate.module import GateModule
from link_moe.graph import Budget, Pairs
from link_moe.heuristics.scores import HEURISTICS, Heuristics
from link_moe.mixture.folder import Manifest, RunFolder
from link_moe.mixture.settings import GATE, registered_spelling
from link_moe.mixture.stored_models import read_model

_PAIRS_PER_PASS = 2**20


class Mixture:
    """The experts and the gate of a run. Get one from `link_moe.fit` or `link_moe.load`.

    Attributes:
        experts: The registry names of its experts.
        metrics: What `metrics.json` holds: `metrics["test"]["mixture"]["expected_mrr"]`.
    """

    def __init__(self, run: str | Path) -> None:
        folder = RunFolder(run)
        manifest = folder.manifest()
        self.experts: tuple[str, ...] = tuple(manifest["config"]["experts"])
        self.metrics: dict[str, dict[str, dict[str, float]]] = folder.metrics(manifest)
        self._nodes = folder.nodes(manifest)
        self._graph = folder.graph(manifest, "serving-graph")
        self._budget = Budget(**manifest["config"]["budget"])
        self._experts = {name: _read_expert(folder, manifest, name) for name in self.experts}
        gate = manifest["models"][GATE]
        self._gate = read_model(folder.weights_file(GATE, gate["recipe"]), GateModule, gate["digest"])[0]

    def __repr__(self) -> str:
        return f"Mixture(experts={list(self.experts)}, graph={self._graph})"

    def score(self, pairs: Any, *, expert: str | None = None) -> pd.DataFrame:
        """The columns `source`, `target` and `score`, with one row for each of `pairs`, in their order.

        The score is any real number: the log-odds of a link if links and non-links were equally common.

        Args:
            pairs: A DataFrame, a sequence of (source, target), or the path of a delimited file.
            expert: One of the experts, or a heuristic, to score with in place of the mixture.
        """
        if expert is not None:
            expert = registered_spelling(expert)
            if expert not in (*self.experts, *HEURISTICS):
                raise unknown_name("expert of this run", expert, {*self.experts, *HEURISTICS})
        rows = read_pairs(Path(pairs)) if isinstance(pairs, str | Path) else IdPairs.from_table(pairs, "pairs")
        indexed = rows.indexed(self._nodes, "is not in the run's graph")
        keys, places = np.unique(self._graph.keys(indexed), return_inverse=True)
        logits = [self._logits(chunk, expert) for chunk in self._graph.pairs_of(keys).chunks(_PAIRS_PER_PASS)]
        scores = np.concatenate([np.empty(0), *logits])[places]
        source, target = (rows.ids if rows.given is None else rows.given).T
        return pd.DataFrame({"source": source, "target": target, "score": scores}).infer_objects()

    def _logits(self, pairs: Pairs, expert: str | None) -> np.ndarray:
        if expert in self._experts:
            return self._experts[expert].score(self._graph, pairs).numpy()
        heuristics = Heuristics(self._graph, pairs, self._budget)
        if expert is not None:
            return getattr(heuristics, expert)()
        logits = [self._logits(pairs, name) for name in self.experts]
        return self._gate.score(GateInputs.of(self._graph, pairs, logits, heuristics.table())).numpy()


def load(run: str | Path) -> Mixture:
    """Open a run folder. Nothing in it is executed, and every file that is used is checked against its digest."""
    return Mixture(run)


def _read_expert(folder: RunFolder, manifest: Manifest, name: str) -> Expert:
    saved = manifest["models"][name]
    if name not in expert_names():
        raise LinkMoeError(
            f"{folder.path}: its expert {name!r} is not installed; install the package {saved['package']}"
        )
    return read_model(folder.weights_file(name, saved["recipe"]), expert_class(name), saved["digest"])[0]
