"""The `data` folder of a run: its nodes, its sets of pairs, and each distinct graph and feature matrix once."""

from functools import cache
from pathlib import Path
from typing import Any

from link_moe.data.pair_set import PairSet
from link_moe.data.split import Split
from link_moe.digests import digest
from link_moe.files import read_json, write_json
from link_moe.graph import Graph
from link_moe.graph.features import Features
from link_moe.graph.nodes import NodeIds
from link_moe.mixture import stored_data

_RECIPE = "feature-recipe.json"


def digests_of(split: Split) -> dict[str, Any]:
    """For the manifest. A set is on the training graph, and a graph has its features, unless these say otherwise."""
    graph, usual = split.graph, _features_digest(split.graph)
    return {
        "nodes": split.nodes.digest,
        "features": usual,
        "feature-recipe": split.feature_recipe and digest(split.feature_recipe),
        "training-graph": graph.digest,
        "serving-graph": split.serving_graph.digest,
        "pairs": {name: pair_set.digest for name, pair_set in split.sets.items()},
        "graph-of-set": {name: each.graph.digest for name, each in split.sets.items() if each.graph is not graph},
        "features-of-graph": {
            key: _features_digest(each) for key, each in _graphs(split).items() if _features_digest(each) != usual
        },
    }


class DataFiles:
    """Every file is checked against `digests` when it is read."""

    def __init__(self, folder: Path, digests: dict[str, Any]) -> None:
        self.folder, self.digests = folder, digests

    def write(self, split: Split) -> set[Path]:
        """Returns the files."""
        graphs = _graphs(split)
        features = {each.features.digest: each.features for each in graphs.values() if each.features is not None}
        jobs: list[tuple[Any, Path, Any]] = [(stored_data.write_nodes, self.folder / "nodes.json", split.nodes)]
        jobs += [(stored_data.write_features, self._features_file(key), each) for key, each in features.items()]
        jobs += [(stored_data.write_graph, self._graph_file(key), each) for key, each in graphs.items()]
        jobs += [(stored_data.write_pair_set, self._pairs_file(name), each) for name, each in split.sets.items()]
        jobs += [(write_json, self.folder / _RECIPE, split.feature_recipe)] * bool(split.feature_recipe)
        for write, path, value in jobs:
            write(path, value)
        return {path for _, path, _ in jobs}

    def nodes(self) -> NodeIds:
        return stored_data.read_nodes(self.folder / "nodes.json", self.digests["nodes"])

    def feature_recipe(self) -> dict[str, Any] | None:
        if not (expected := self.digests["feature-recipe"]):
            return None
        recipe = read_json(self.folder / _RECIPE)
        stored_data.require_digest(self.folder / _RECIPE, digest(recipe), expected)
        return recipe

    def graphs(self, *keys: str) -> list[Graph]:
        """By their digests. What several of them share is read once."""

        @cache
        def features(key: str | None) -> Features | None:
            return None if key is None else stored_data.read_features(self._features_file(key), key)

        @cache
        def graph(key: str) -> Graph:
            own = self.digests["features-of-graph"].get(key, self.digests["features"])
            return stored_data.read_graph(self._graph_file(key), features(own), key)

        return [graph(key) for key in keys]

    def pair_sets(self) -> dict[str, PairSet]:
        sets, own = self.digests["pairs"], self.digests["graph-of-set"]
        graphs = self.graphs(*(own.get(name, self.digests["training-graph"]) for name in sets))
        return {
            name: stored_data.read_pair_set(self._pairs_file(name), graph, sets[name])
            for name, graph in zip(sets, graphs, strict=True)
        }

    def _graph_file(self, key: str) -> Path:
        known_as = (name for name in ("serving-graph", "training-graph") if self.digests[name] == key)
        return self.folder / f"{next(known_as, f'graph-{key[:12]}')}.npz"

    def _features_file(self, key: str) -> Path:
        return self.folder / ("features.npz" if key == self.digests["features"] else f"features-{key[:12]}.npz")

    def _pairs_file(self, name: str) -> Path:
        return self.folder / f"pairs-{name}.npz"


def _graphs(split: Split) -> dict[str, Graph]:
    graphs = [split.graph, split.serving_graph, *(each.graph for each in split.sets.values())]
    return {graph.digest: graph for graph in graphs}


def _features_digest(graph: Graph) -> str | None:
    return None if graph.features is None else graph.features.digest
