"""A trained mixture, opened from its run folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from link_moe.data.readers import read_links
from link_moe.data.reading import Reading
from link_moe.data.split import with_held_out
from link_moe.errors import LinkMoeError, unknown_name
from link_moe.experts.base import Expert
from link_moe.experts.registry import expert_class, expert_names
from link_moe.gate.module import GateModule
from link_moe.graph import Budget
from link_moe.heuristics.scores import HEURISTICS
from link_moe.mixture.folder import Manifest, RunFolder
from link_moe.mixture.predictor import PAIRS_PER_PASS, Predictor
from link_moe.mixture.progress import logged_progress
from link_moe.mixture.recommender import Recommender
from link_moe.mixture.repeats import with_repeats
from link_moe.mixture.settings import GATE, registered_spelling
from link_moe.mixture.stored_models import read_model
from link_moe.nn.hardware import Hardware


class Mixture:
    """The experts and the gate of a run. Get one from `link_moe.fit` or `link_moe.load`.

    Attributes:
        experts: The registry names of its experts.
        metrics: What `metrics.json` holds: `metrics["test"]["mixture"]["expected_mrr"]`.
    """

    def __init__(self, run: str | Path, accelerator: str = "cpu") -> None:
        device = Hardware.chosen(accelerator).device
        folder = RunFolder(run)
        manifest = folder.manifest()
        self.experts: tuple[str, ...] = tuple(manifest["config"]["experts"])
        self.metrics: dict[str, dict[str, dict[str, float]]] = folder.metrics(manifest)
        self._nodes = folder.nodes(manifest)
        self._graph = folder.graph(manifest, "serving-graph")
        experts = {name: _read_expert(folder, manifest, name).to(device) for name in self.experts}
        saved = manifest["models"][GATE]
        gate = read_model(folder.weights_file(GATE, saved["recipe"]), GateModule, saved["digest"])[0].to(device)
        config = manifest["config"]
        self._repeat_floor = config.get("repeat_floor")
        self._predictor = Predictor(experts, gate, Budget(**config["budget"]), config["for_ways_back"])
        known = with_held_out(self._graph, folder.pair_sets(manifest).values())
        self._recommender = Recommender(self._predictor, folder.calibration(manifest), self._nodes, self._graph, known)

    def __repr__(self) -> str:
        return f"Mixture(experts={list(self.experts)}, graph={self._graph})"

    def score(
        self,
        pairs: Any,
        *,
        expert: str | None = None,
        details: bool = False,
        source: str | int | None = None,
        target: str | int | None = None,
        encoding: str = "utf-8",
    ) -> pd.DataFrame:
        """The columns `source`, `target` and `score`, with one row for each of `pairs`, in their order.

        The score is any real number: the log-odds of a link if links and non-links were equally common.

        Args:
            pairs: A DataFrame, a sequence of (source, target), or the path of a table.
            expert: One of the experts, or a heuristic, to score with in place of the mixture.
            details: Add `NAME_logit` and `NAME_weight` for each expert. A pair's weights add up to 1.
            source: The column of sources, by name or by number from 1, if it has no usual name.
            target: The column of targets, likewise.
            encoding: Of a text file.
        """
        if expert is not None:
            expert = registered_spelling(expert)
            if expert not in (*self.experts, *HEURISTICS):
                raise unknown_name("expert of this run", expert, {*self.experts, *HEURISTICS})
            if details:
                raise LinkMoeError("--details describes the mixture; leave out --expert")
        rows = read_links(pairs, Reading(source=source, target=target, encoding=encoding), quiet=True)
        indexed = rows.indexed(self._nodes, "is not in the run's graph")
        keys, places = np.unique(self._graph.keys(indexed), return_inverse=True)
        names = [f"{name}_{part}" for name in self.experts for part in ("logit", "weight")] if details else []
        found = np.concatenate([np.empty((0, 1 + len(names))), *self._scored(keys, expert, details)])[places]
        ends = dict(zip(("source", "target"), (rows.ids if rows.given is None else rows.given).T, strict=True))
        return pd.DataFrame(ends | dict(zip(["score", *names], found.T, strict=True))).infer_objects()

    def recommend(
        self, *, top: int | None = None, per_node: int | None = None, for_nodes: Any = None, missing: float = 0.1
    ) -> pd.DataFrame:
        """New links, best first, each with its `score`, `rank`, `probability`, experts and evidence.

        No row is a known link or a self pair. By default the best 100 are listed. Ids come back as text.

        Args:
            top: How many links to list in all.
            per_node: How many to list for each node, which is their `source`. With `top`, the best of those.
            for_nodes: A node's id, or several, to list for in place of every node; by default 10 links each.
            missing: The share of all true links that the graph is taken to lack. It sets the probabilities.
        """
        return self._recommender.table(top, per_node, for_nodes, missing, logged_progress)

    def _scored(self, keys: np.ndarray, expert: str | None, details: bool) -> Iterator[np.ndarray]:
        if expert is not None:
            for pairs in self._graph.pairs_of(keys).chunks(PAIRS_PER_PASS):
                yield self._predictor.alone(expert, self._graph, pairs)[:, None]
            return
        for pairs, opinions in self._predictor.passes(self._graph, keys):
            parts = np.stack([opinions.logits, opinions.weights], axis=2).reshape(len(pairs), -1)
            score = with_repeats(self._graph, pairs, opinions.score, self._repeat_floor)
            yield np.column_stack([score, parts]) if details else score[:, None]


def load(run: str | Path, accelerator: str = "cpu") -> Mixture:
    """Open a run folder. Nothing in it is executed, and every file that is used is checked against its digest.

    Args:
        accelerator: Where to score: `cpu`, `cuda`, or `auto` for a GPU if there is one.
    """
    return Mixture(run, accelerator)


def _read_expert(folder: RunFolder, manifest: Manifest, name: str) -> Expert:
    saved = manifest["models"][name]
    if name not in expert_names():
        raise LinkMoeError(
            f"{folder.path}: its expert {name!r} is not installed; install the package {saved['package']}"
        )
    return read_model(folder.weights_file(name, saved["recipe"]), expert_class(name), saved["digest"])[0]
