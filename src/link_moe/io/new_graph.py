"""A second graph, with nodes that a run has never seen, read so that the run's models can score it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from link_moe.errors import LinkMoeError, counted
from link_moe.graph import Graph, Pairs
from link_moe.graph.features import Features
from link_moe.graph.nodes import NodeIds
from link_moe.io.columns import NO_LABEL
from link_moe.io.dataset import read_dataset
from link_moe.io.features import AnyFeatures, feature_source, with_table
from link_moe.io.id_pairs import IdPairs
from link_moe.io.split_folder import DESCRIPTION, FolderFiles, read_split_folder
from link_moe.io.triple_folder import known_triples, listed_names, read_parts, scorable_triples, typed_graph
from link_moe.tasks.dataset import ReadOptions, graph_and_non_links, knowing_non_links
from link_moe.tasks.graphs import MOST_NODES
from link_moe.tasks.ranking import RankingSet
from link_moe.tasks.split import NON_LINKS, UNRANKED, Parts, ServedGraph, Split
from link_moe.tasks.triples import triple_sets


class Template:
    """What the new graph must be like: a run's graph, its relations, and how its data were read."""

    def __init__(self, split: Split) -> None:
        self.graph, self.relations, self.task = split.graph, split.nodes.relations, split.task
        self.reading, self.feature_encoder = split.reading, split.feature_encoder
        self.attribute_levels = split.attribute_levels

    def read(self, source: Any, features: Any, options: ReadOptions) -> ServedGraph:
        """From a file, a table or graph in memory, or a folder's training links. `options` say how it is written."""
        options = replace(options, directed=self.reading.directed, bipartite=self.reading.bipartite)
        if not (isinstance(source, str | Path) and Path(source).is_dir()):
            relations = self.relations if self.graph.num_relations else None
            options = self.as_the_run(options)
            described, levels = self.features(features, options), self.attribute_levels or []
            data = read_dataset(source, options, described, self.reading, relations, attribute_levels=levels)
            graph, non_links = graph_and_non_links(data)
            graph = knowing_non_links(graph, non_links) if self.graph.shape.has_non_links else graph
            return _served(data.nodes, self._checked(graph, data.origin), {}, non_links)
        if self.graph.num_relations:
            return self._typed_folder(Path(source), options, features)[0]
        if not self.task.is_plain:
            raise LinkMoeError(f"{source}: a folder cannot hold {self.task.name}; give --graph a table")
        parts = self._folder(Path(source), features, options, "--features")
        held_out = {name: part.positives for name, part in (("valid", parts.valid), ("test", parts.test)) if part}
        return _served(parts.nodes, parts.graph, held_out, parts.non_links)

    def test_sets(self, folder: Path, features: Any, seed: int) -> tuple[dict[str, RankingSet], NodeIds]:
        """A folder's test links on its own training graph, and their ids. Triples are filtered by all its files."""
        name = "test.txt" if self.graph.num_relations else "test_pos.txt"
        if not (folder / name).exists():
            raise LinkMoeError(f"{folder}: --test-graph needs a folder that holds {name}")
        options = replace(self.reading, separator=None, header=None)
        if self.graph.num_relations:
            new, rows = self._typed_folder(folder, ReadOptions(encoding=options.encoding), features)
            nodes, graph = new.nodes, new.graph
            links, missed = known_triples(rows["test"], nodes, "the run and this folder's train.txt lack")
            known = graph.plus(Pairs.concat(*new.held_out.values()))
            sets = triple_sets("test", graph, links, known, missed + listed_names(folder)["missed"])
        else:
            parts = self._folder(folder, features, options, "--test-features")
            nodes, found = parts.nodes, self.task.split(parts, seed).sets
            sets = {name: found[name] for name in ("test", UNRANKED["test"]) if name in found}
        return {name: replace(each, has_new_nodes=True) for name, each in sets.items()}, nodes

    def as_the_run(self, written: ReadOptions) -> ReadOptions:
        """For a table that is `written` so, and holds links of the run's kind."""
        kind = {name: getattr(self.reading, name) for name in ("directed", "bipartite", "time", "repeats", "graph_id")}
        return replace(written, weight=None if self.graph.shape.weighted else NO_LABEL, **kind)

    def features(self, source: Any, options: ReadOptions) -> AnyFeatures | None:
        return feature_source(source, options, self.feature_encoder, self.graph.num_features)

    def _folder(self, folder: Path, features: Any, options: ReadOptions, flag: str) -> Parts:
        files = FolderFiles(folder, ReadOptions() if (folder / DESCRIPTION).exists() else options)
        if features is None and self.graph.num_features and files.feature_encoder() != self.feature_encoder:
            # The folder's own matrix was encoded for another table, so its columns mean something else.
            form = "matrix" if self.feature_encoder is None else "table"
            raise LinkMoeError(f"{folder}: the run learned from a {form} of features; give this graph's with {flag}")
        parts = read_split_folder(files, self.features(features, options), heart=False)
        return replace(parts, graph=self._checked(parts.graph, folder, flag))

    def _typed_folder(
        self, folder: Path, options: ReadOptions, features: Any
    ) -> tuple[ServedGraph, dict[str, IdPairs]]:
        """And the rows that were read. Held-out triples add no entity, or they would change the scores."""
        rows = read_parts(folder, options, needed=("train",))
        nodes = NodeIds.collected([*rows["train"].names, *listed_names(folder)["entities"]], self.relations)
        graph = self._checked(
            with_table(typed_graph(rows["train"], nodes), nodes, self.features(features, options))[0], folder
        )
        others = {name: scorable_triples(each, nodes) for name, each in rows.items() if name != "train"}
        distinct = {name: graph.pairs_of(np.unique(graph.keys(each))) for name, each in others.items() if each}
        non_links = distinct.pop(NON_LINKS, None)
        return _served(nodes, graph, distinct, non_links), rows

    def _checked(self, graph: Graph, origin: object, flag: str = "--features") -> Graph:
        """With features as the run had them. Sparse and dense ones are weighed differently."""
        wanted, found = self.graph.num_features, graph.num_features
        if wanted and wanted != found:
            raise LinkMoeError(
                f"{origin}: has {counted(found, 'feature')}, but the run learned from {wanted:,}; give them with {flag}"
            )
        for kind, ours, theirs in zip(
            ("directed", "two-sided", "timed"), *map(_kinds, (self.graph, graph)), strict=True
        ):
            if ours != theirs:
                raise LinkMoeError(f"{origin}: is {'not ' * ours}{kind}, unlike the graph that the run learned from")
        if not graph.num_links:
            raise LinkMoeError(f"{origin}: holds no link between two nodes")
        if graph.extras.part is not None and (largest := np.bincount(graph.extras.part).max()) > MOST_NODES:
            raise LinkMoeError(f"{origin}: a graph has {largest:,} nodes; with --graph-id the limit is {MOST_NODES:,}")
        graph = graph if self.graph.shape.weighted else graph.with_weights(None)
        if graph.features is None or self.graph.features is None:
            return graph.with_features(None)
        return graph.with_features(
            Features(graph.features.matrix, dense=isinstance(self.graph.features.matrix, np.ndarray))
        )


def _served(nodes: NodeIds, graph: Graph, held_out: dict[str, Pairs], non_links: Pairs | None) -> ServedGraph:
    return ServedGraph(nodes, graph, graph, non_links or graph.pairs_of(np.empty(0, np.int64)), held_out, is_new=True)


def _kinds(graph: Graph) -> tuple[bool, bool, bool]:
    return graph.directed, graph.side is not None, graph.link_times is not None
