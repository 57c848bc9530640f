"""A second graph, with nodes that a run has never seen, read so that the run's models can score it."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from link_moe.data.columns import MissingColumnError
from link_moe.data.feature_tables.recipes import Recipe
from link_moe.data.folder_files import DESCRIPTION, FolderFiles
from link_moe.data.id_pairs import IdPairs
from link_moe.data.linked_nodes import collect_nodes, features_for, graph_of
from link_moe.data.node_features import NodeFeatures
from link_moe.data.nodes import NodeIds
from link_moe.data.pair_set import PairSet
from link_moe.data.parts import Parts
from link_moe.data.readers import read_links
from link_moe.data.reading import Reading
from link_moe.data.rivals import ranking_set
from link_moe.data.split_folder import read_split_folder
from link_moe.data.triples import in_either_order, known_triples, listed_names, read_parts, scorable, typed_graph
from link_moe.errors import LinkMoeError, counted
from link_moe.graph import Graph, Pairs
from link_moe.graph.features import Features


class NewGraph(NamedTuple):
    """`held_out` has a folder's `valid` and `test` links."""

    nodes: NodeIds
    graph: Graph
    held_out: dict[str, Pairs]


class Template(NamedTuple):
    """What the new graph must be like: a run's graph, its relations, and how its data were read."""

    graph: Graph
    relations: np.ndarray
    reading: Reading
    feature_recipe: Recipe | None

    def read(self, source: Any, features: NodeFeatures | None) -> NewGraph:
        """From a file, a table or graph in memory, or a folder's training links."""
        is_folder = isinstance(source, str | Path) and Path(source).is_dir()
        if self.graph.num_relations:
            return self._typed(source, is_folder)[0]
        if not is_folder:
            return self._listed(source, features)
        parts = self._folder(Path(source), features, "--features")
        held_out = {name: part.positives for name, part in (("valid", parts.valid), ("test", parts.test)) if part}
        return NewGraph(parts.nodes, parts.graph, held_out)

    def test_set(self, folder: Path, features: NodeFeatures | None, seed: int) -> tuple[PairSet, NodeIds]:
        """A folder's test links on its own training graph, and their ids. Triples are filtered by all its files."""
        name = "test.txt" if self.graph.num_relations else "test_pos.txt"
        if not (folder / name).exists():
            raise LinkMoeError(f"{folder}: --test-graph needs a folder that holds {name}")
        if self.graph.num_relations:
            (nodes, graph, held_out), rows = self._typed(folder, is_folder=True)
            links, missed = known_triples(rows["test"], nodes, "the run and this folder's train.txt lack")
            found = ranking_set("test", graph, links, graph.plus(Pairs.concat(*held_out.values())), missed)
        else:
            parts = self._folder(folder, features, "--test-features")
            nodes, found = parts.nodes, parts.assembled(seed).sets["test"]
        return replace(found, has_new_nodes=True), nodes

    def _folder(self, folder: Path, features: NodeFeatures | None, flag: str) -> Parts:
        if features is None and self.feature_recipe is not None:
            # A folder's own matrix was encoded for another table, so its columns mean something else.
            raise LinkMoeError(f"{folder}: the run learned from a table of features; give this graph's with {flag}")
        flags = Reading(encoding=self.reading.encoding) if (folder / DESCRIPTION).exists() else self.reading
        parts = read_split_folder(FolderFiles(folder, flags), features, heart=False)
        return replace(parts, graph=self._checked(parts.graph, folder, flag))

    def _typed(self, source: Any, is_folder: bool) -> tuple[NewGraph, dict[str, IdPairs]]:
        """And the rows that were read. Held-out triples add no entity, or they would change the scores."""
        if is_folder:
            rows = read_parts(Path(source), Reading(encoding=self.reading.encoding), needed=("train",))
        else:
            rows = {"train": in_either_order(self._rows(source), self.relations)}
        listed = listed_names(Path(source))[0] if is_folder else []
        nodes = NodeIds.collected([*rows["train"].ids.ravel(), *listed], self.relations)
        known = {
            name: each.take(np.flatnonzero(scorable(each, nodes))) for name, each in rows.items() if name != "train"
        }
        held_out = {name: typed_graph(each, nodes).links for name, each in known.items() if len(each)}
        return NewGraph(nodes, typed_graph(rows["train"], nodes), held_out), rows

    def _listed(self, source: Any, features: NodeFeatures | None) -> NewGraph:
        rows = self._rows(source)
        if not len(rows):
            raise LinkMoeError(f"{rows.origin}: holds no link")
        if features is not None:
            features.require_match(rows.ids.ravel())
        listed = () if rows.listed_nodes is None else rows.listed_nodes
        nodes = collect_nodes(rows.origin, rows.ids, listed, features, self.reading.bipartite)
        links, x = Pairs.from_array(nodes.find(rows.ids)), features_for(rows.origin, nodes, features)
        graph = graph_of(links, rows.origin, nodes, x, self.reading.directed, rows.times)
        return NewGraph(nodes, self._checked(graph, rows.origin), {})

    def _rows(self, source: Any) -> IdPairs:
        """By the columns that the run's data had or, in a table that lacks those, by the usual ones."""
        reading = replace(self.reading, typed=self.graph.num_relations > 0)
        try:
            return read_links(source, reading)
        except MissingColumnError:
            return read_links(source, replace(reading, source=None, target=None, relation=None))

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
        x = None
        if graph.features is not None and self.graph.features is not None:
            x = Features(graph.features.matrix, dense=isinstance(self.graph.features.matrix, np.ndarray))
        kinds: dict[str, Any] = {"directed": graph.directed, "side": graph.side, "edge_time": graph.edge_time}
        return Graph(graph.edge_index, graph.num_nodes, x=x, **kinds)


def _kinds(graph: Graph) -> tuple[bool, bool, bool]:
    return graph.directed, graph.side is not None, graph.link_times is not None
