"""link-moe from Python: `fit`, `load` and the `Mixture` that they return."""

import copy
import operator
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from link_moe.errors import LinkMoeError, naming_arguments
from link_moe.io.changes import Changes
from link_moe.io.dataset import SideFiles
from link_moe.io.features import features_given
from link_moe.io.sources import load_split
from link_moe.progress import logged_progress
from link_moe.run.folder import BEFORE_UPDATE, MANIFEST, Run
from link_moe.server.launch import serve
from link_moe.server.live import Live
from link_moe.serving.evaluation import evaluation
from link_moe.serving.explanation import Explanation, explanation
from link_moe.serving.recommender import Wanted, recommendations
from link_moe.serving.scoring import scored_table
from link_moe.tasks.dataset import ReadOptions
from link_moe.training.scorer import Options


class Mixture:
    """The experts and the gate of a run, and its graph, which they encode once.

    Get one from `link_moe.fit` or `link_moe.load`.

    Attributes:
        experts: The registry names of its experts.
        metrics: What `metrics.json` holds: `metrics["test"]["mixture"]["expected_mrr"]`. After a change to the
            graph, `metrics["before_update"]` counts the changes that those figures do not reflect.
    """

    @naming_arguments
    def __init__(self, run: str | Path | Run, accelerator: str = "auto") -> None:
        self._run = run if isinstance(run, Run) else Run.open(run)
        self._label = self._run.label  # the user's own text, which `naming_arguments` leaves alone
        self._session, self._update = self._run.session(accelerator), self._run.update
        self._saved = {self._run.path.resolve(): self._run.manifest} if self._run.is_on_disk else {}
        self.experts: tuple[str, ...] = tuple(self._session.experts)
        self.metrics: dict[str, Any] = copy.deepcopy(self._run.stored_metrics)

    def __repr__(self) -> str:
        return f"Mixture(experts={list(self.experts)}, graph={self._session.graph})"

    @naming_arguments
    def save(self, path: str | Path) -> None:
        """Write a run folder, which `load`, the commands and the analyses open. It must be new or empty.

        After `add`, it may also be a folder that the mixture came from or was saved to, if nothing else changed that.
        """
        if (folder := Path(path).resolve()) not in self._saved or not (folder / MANIFEST).exists():
            self._saved[folder] = self._run.save(Path(path), self._update)
        elif self._update is not None:
            with Run.changing(path) as run:
                if run.manifest != self._saved[folder]:
                    raise LinkMoeError(f"{path}: the run has changed since it was loaded; save to a new folder")
                run.keep_update(self._update)
            self._saved[folder] = run.manifest

    @naming_arguments
    def add(
        self,
        links: Any = None,
        *,
        remove: Any = None,
        features: Any = None,
        source_features: Any = None,
        target_features: Any = None,
        source: str | int | None = None,
        target: str | int | None = None,
        relation: str | int | None = None,
        time: str | int | None = None,
        label: str | int | None = None,
        weight: str | int | None = None,
        format: str | None = None,
        separator: str | None = None,
        header: bool | None = None,
        encoding: str = "utf-8",
    ) -> "Mixture":
        """Change the graph that this mixture serves on, without training, and return the mixture. `save` keeps that.

        Args:
            links: New links, in a table or as pairs, with any weights, times or labels. Their nodes may be new.
            remove: Links to take out first.
            features: Rows for new nodes, or in place of earlier rows.
            source_features: Likewise, if the run learned from features of the sources.
            target_features: Likewise, of the targets.
            source: The column of sources, if it has neither the run's name for it nor a usual one. Likewise `target`,
                `relation`, `time`, `label` and `weight`.
            format: Of the files of links, in place of the one that a suffix names.
            separator: What stands between their cells.
            header: Whether their first row names the columns.
            encoding: Of the text files.
        """
        given, written = features_given(features, source_features, target_features), ReadOptions.among(locals())
        update = self._run.updated(
            self._update, partial(Changes.read, links=links, remove=remove, features=given, written=written)
        )
        self._session, self._update = self._run.session_after(self._session, update), update
        self.metrics[BEFORE_UPDATE] = update.tally._asdict()
        return self

    @naming_arguments
    def evaluate(
        self,
        links: Any,
        *,
        top: int = 100,
        label: str | int | None = None,
        source: str | int | None = None,
        target: str | int | None = None,
        relation: str | int | None = None,
        format: str | None = None,
        separator: str | None = None,
        header: bool | None = None,
        encoding: str = "utf-8",
    ) -> pd.DataFrame:
        """Judge the lists by links that were found later: a row for the mixture, each expert and each heuristic.

        The columns are `precision@K`, `recall@K`, `ndcg@K` and `mrr`, each with the `_low` and `_high` of its 95%
        interval. `attrs["counts"]` says how many links were `new`, `already_known`, or had `unknown_nodes`.

        Args:
            links: A table or a sequence of pairs. The other arguments describe it, as for `fit`.
            top: K, the length of the list.
        """
        return evaluation(
            self._session, links, ReadOptions.among(locals()), self._run.split.reading, top, logged_progress
        )

    @naming_arguments
    def explain(self, source: Any, target: Any, *, relation: str | None = None) -> Explanation:
        """The reasons for one pair: its experts, its paths, and the known links that its score rests on."""
        return explanation(self._session, source, target, relation)

    @naming_arguments
    def serve(
        self, *, host: str = "127.0.0.1", port: int = 8000, token: str | None = None, allowed_hosts: Sequence[str] = ()
    ) -> None:
        """Answer over HTTP until interrupted, as `link-moe serve` does, but always for the graph as it is now."""
        serve(lambda: Live.fixed(self._session, self._run.split.reading), host, port, token, allowed_hosts)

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
        among: Any = None,
        exclude: Any = None,
        include_known: bool = False,
        neighbours: Any = None,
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

        No row is a known link unless asked for, a known non-link or a self pair. By default the best 100 are listed.
        Ids come back as text.

        Args:
            top: How many links to list in all.
            per_node: How many to list for each node, which is their `source`. With `top`, the best of those.
            for_nodes: A node's id, or several, to list for in place of every node; by default 10 links each.
            relation: List typed links of this relation alone.
            missing: The share of all true links that the graph is taken to lack. It sets the probabilities.
            among: The ids that targets must be among, or a file with one on each line. All those pairs are scored.
            exclude: Pairs to leave out, as `score` takes them.
            include_known: Rank the known links too, each with itself hidden, and mark them in the column `known`.
            neighbours: List for a node that is not in the graph and has links to these. Its id is `(new)`.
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
        if neighbours is not None:
            if for_nodes is not None or graph is not None:
                raise LinkMoeError("`neighbours` describes a new node of this graph; leave out `for_nodes` and --graph")
            for_nodes = next(
                name for name in ("(new)" + "'" * turn for turn in count()) if not session.served.nodes.find_one(name)
            )
            update = self._run.updated(self._update, lambda _, nodes: Changes.of_newcomer(for_nodes, nodes, neighbours))
            session = self._run.session_after(session, update)
        wanted = Wanted(
            top,
            per_node,
            for_nodes,
            relation,
            missing,
            among,
            exclude,
            include_known,
            self._run.split.reading,
            encoding,
        )
        return recommendations(session, wanted, logged_progress)


def load(run: str | Path, accelerator: str = "auto") -> Mixture:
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
    accelerator: str = "auto",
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
