"""link-moe from Python: `fit`, `load` and the `Mixture` that they return."""

import copy
import operator
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from link_moe.errors import naming_arguments
from link_moe.io.dataset import SideFiles
from link_moe.io.features import features_given
from link_moe.io.sources import load_split
from link_moe.progress import logged_progress
from link_moe.run.folder import Run
from link_moe.serving.recommender import recommendations
from link_moe.serving.scoring import scored_table
from link_moe.tasks.dataset import ReadOptions
from link_moe.training.scorer import Options


class Mixture:
    """The experts and the gate of a run, and its graph, which they encode once.

    Get one from `link_moe.fit` or `link_moe.load`.

    Attributes:
        experts: The registry names of its experts.
        metrics: What `metrics.json` holds: `metrics["test"]["mixture"]["expected_mrr"]`.
    """

    @naming_arguments
    def __init__(self, run: str | Path | Run, accelerator: str = "cpu") -> None:
        self._run = run if isinstance(run, Run) else Run.open(run)
        self._label = self._run.label  # the user's own text, which `naming_arguments` leaves alone
        self._session = self._run.session(accelerator)
        self.experts: tuple[str, ...] = tuple(self._session.experts)
        self.metrics: dict[str, dict[str, dict[str, float]]] = copy.deepcopy(self._run.metrics)

    def __repr__(self) -> str:
        return f"Mixture(experts={list(self.experts)}, graph={self._session.graph})"

    @naming_arguments
    def save(self, path: str | Path) -> None:
        """Write a run folder, which `load`, the commands and the analyses open. It must be new or empty."""
        self._run.save(Path(path))

    @naming_arguments
    def score(
        self,
        pairs: Any,
        *,
        expert: str | None = None,
        details: bool = False,
        graph: Any = None,
        features: Any = None,
        source_features: Any = None,
        target_features: Any = None,
        source: str | int | None = None,
        target: str | int | None = None,
        relation: str | int | None = None,
        format: str | None = None,
        separator: str | None = None,
        header: bool | None = None,
        encoding: str = "utf-8",
    ) -> pd.DataFrame:
        """The columns `source`, `target`, `score` and, for typed links, `relation`: a row for each of `pairs`.

        The score is any real number: the log-odds of a link if links and non-links were equally common.

        Args:
            pairs: A DataFrame, a sequence of (source, target) or of triples, or the path of a table.
            expert: One of the experts, or a heuristic, to score with in place of the mixture.
            details: Add `NAME_logit` and `NAME_weight` for each expert. A pair's weights add up to 1.
            graph: The links of another graph to score on, in any form that `fit` takes. Its nodes may be unseen.
            features: Of that graph's nodes, if the run learned from features.
            source_features: Of its sources, if the run learned from those.
            target_features: Of its targets, likewise.
            source: The column of sources, by name or by number from 1, if it has no usual name.
            target: The column of targets, likewise.
            relation: The column of relations, likewise.
            format: Of a file of pairs, in place of the one that its suffix names.
            separator: What stands between its cells.
            header: Whether its first row names the columns.
            encoding: Of the text files.
        """
        session = self._run.session_on(
            self._session,
            graph,
            features_given(features, source_features, target_features),
            ReadOptions(encoding=encoding),
        )
        return scored_table(session, pairs, ReadOptions.among(locals()), self._run.split.reading, expert, details)

    @naming_arguments
    def recommend(
        self,
        *,
        top: int | None = None,
        per_node: int | None = None,
        for_nodes: Any = None,
        relation: str | None = None,
        missing: float = 0.1,
        graph: Any = None,
        features: Any = None,
        source_features: Any = None,
        target_features: Any = None,
        format: str | None = None,
        separator: str | None = None,
        header: bool | None = None,
        encoding: str = "utf-8",
    ) -> pd.DataFrame:
        """New links, best first, each with its `score`, `rank`, `probability`, experts and evidence.

        No row is a known link, a known non-link or a self pair. By default the best 100 are listed.
        Ids come back as text.

        Args:
            top: How many links to list in all.
            per_node: How many to list for each node, which is their `source`. With `top`, the best of those.
            for_nodes: A node's id, or several, to list for in place of every node; by default 10 links each.
            relation: List typed links of this relation alone.
            missing: The share of all true links that the graph is taken to lack. It sets the probabilities.
            graph: The links of another graph to list for, in any form that `fit` takes. Its nodes may be unseen.
            features: Of that graph's nodes, if the run learned from features.
            source_features: Of its sources, if the run learned from those.
            target_features: Of its targets, likewise.
            format: Of that graph's file, in place of the one that its suffix names.
            separator: What stands between its cells.
            header: Whether its first row names the columns.
            encoding: Of those files.
        """
        written = ReadOptions(format=format, separator=separator, header=header, encoding=encoding)
        session = self._run.session_on(
            self._session, graph, features_given(features, source_features, target_features), written
        )
        return recommendations(session, top, per_node, for_nodes, relation, missing, logged_progress)


def load(run: str | Path, accelerator: str = "cpu") -> Mixture:
    """Open a run folder. Nothing in it is executed, and every file that is used is checked against its digest.

    Args:
        accelerator: Where to score: `cpu`, `cuda`, or `auto` for a GPU if there is one.
    """
    return Mixture(run, accelerator)


@naming_arguments
def fit(
    data: Any,
    *,
    features: Any = None,
    out: str | Path | None = None,
    directed: bool | None = None,
    bipartite: bool | None = None,
    time: str | int | None = None,
    source: str | int | None = None,
    target: str | int | None = None,
    relation: str | int | None = None,
    test_graph: str | Path | None = None,
    test_features: Any = None,
    label: str | int | None = None,
    weight: str | int | None = None,
    non_links: Any = None,
    repeats: bool | None = None,
    graph_id: str | int | None = None,
    targets: Any = None,
    source_features: Any = None,
    target_features: Any = None,
    text_model: str | None = None,
    format: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    experts: str | Sequence[str] | None = None,
    preset: str = "fast",
    negatives: str = "random",
    seed: int = 0,
    options: Mapping[str, Options] | None = None,
    gate_links: str = "valid",
    checkpoints: Sequence[str | Path] = (),
    accelerator: str = "cpu",
    precision: str | None = None,
    budget: float | None = None,
) -> Mixture:
    """Train the experts and the gate, evaluate them, and return the mixture.

    Args:
        data: A file of links, a split folder, an OGB folder, a dataset's name, a DataFrame of links, a NetworkX
            graph, a SciPy sparse matrix or a PyG `Data`.
        features: A table joined by id, or a matrix whose row i belongs to the id i; in a file or in memory.
        out: The run folder. One that holds this run, finished or not, is resumed. Without it nothing is written,
            until `Mixture.save`.
        directed: Whether a link runs from its source to its target; by default as the data say.
        bipartite: Whether sources and targets are two kinds of node, each with its own ids; likewise.
        time: The column of times, by name or by number from 1. The oldest links then train, and later ones test.
        source: The column of sources, likewise, if it has no usual name.
        target: The column of targets, likewise.
        relation: The column of relations, likewise, which makes the links typed.
        test_graph: A folder with a second graph, of unseen nodes, to take the test figures on.
        test_features: Of that graph's nodes, in the form of `features`.
        label: The column that says which rows are links, or `none` if all are; by default one with a usual name.
        weight: The column of weights, or `none`; likewise. They are kept only if they help on the validation links.
        non_links: A file or table of pairs that are known not to be links.
        repeats: With `time`, predict each source's next events, old partners included.
        graph_id: For many small graphs, the column that says which one a row belongs to.
        targets: With `graph_id`, a file or table of links to predict, which are never shown as structure.
        source_features: As `features`, for the sources of a two-sided graph alone.
        target_features: For its targets, likewise.
        text_model: A sentence model that embeds the text columns of the features. It may be downloaded.
        format: The file's format, in place of the one that its suffix names.
        separator: What stands between the cells of a text file.
        header: Whether the first row names the columns.
        encoding: Of the text files.
        experts: Registry names, in place of the preset's.
        preset: `fast`, `full`, `paper`, or `instant` for the pretrained predictor alone, which trains nothing.
        negatives: What held-out links are ranked against: `random` non-links, or `heart` for HeaRT's hard ones.
        seed: Chooses the split of an edge list, and everything else that is random.
        options: Constructor arguments by expert, and for `gate`: `{"ncn": {"hidden_dim": 256}}`.
        gate_links: What the gate learns from: the `valid` links, or `train` for held-back training links.
        checkpoints: Files of experts that `link-moe fit` trained on these data. They join without retraining.
        accelerator: `cpu`, `cuda`, or `auto` for a GPU if there is one.
        precision: `32-true` or `bf16-mixed`; by default the first on a CPU and the second on a GPU.
        budget: About how many minutes the run may take on two cores. It decides which experts train.
    """
    from link_moe.run.pipeline import train_run
    from link_moe.run.plan import Plan

    seed, reading = operator.index(seed), ReadOptions.among(locals())
    features, more = features_given(features, source_features, target_features), SideFiles(non_links, targets)
    read = partial(load_split, data, features, seed, reading, negatives, test_graph, test_features, more)
    plan = Plan(experts, preset, seed, options or {}, gate_links, checkpoints, accelerator, precision, budget)
    return Mixture(train_run(read, out, plan, logged_progress))
