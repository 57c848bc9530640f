"""The files of a run."""

import inspect
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse

from link_moe.digests import digest
from link_moe.errors import LinkMoeError
from link_moe.files import read_arrays, read_json, reading, write_arrays, write_json, writing
from link_moe.graph import Graph, Pairs
from link_moe.graph.features import Features
from link_moe.graph.nodes import NodeIds
from link_moe.serving.calibration import Calibration
from link_moe.serving.serving import ListReport
from link_moe.tasks.ranking import RankingSet
from link_moe.tasks.split import Split
from link_moe.training.scorer import Model, PairScorer

_KIND = "part of a run"


def write_nodes(path: Path, nodes: NodeIds) -> None:
    side = None if nodes.side is None else nodes.side.tolist()
    write_json(path, {"ids": nodes.ids.tolist(), "side": side, "relations": nodes.relations.tolist()})


def read_nodes(path: Path, expected: str) -> NodeIds:
    with reading(path, _KIND):
        nodes = NodeIds(**read_json(path))
        require_digest(path, nodes.digest, expected)
    return nodes


def write_features(path: Path, features: Features) -> None:
    rows = features.matrix
    if isinstance(rows, np.ndarray):
        write_arrays(path, {"dense": rows})
    else:
        write_arrays(path, {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr, "shape": rows.shape})


def read_features(path: Path, expected: str) -> Features:
    with reading(path, _KIND):
        saved = read_arrays(path)
        matrix = saved.get("dense")
        if matrix is None:
            matrix = sparse.csr_array((saved["data"], saved["indices"], saved["indptr"]), tuple(saved["shape"]))
            matrix.check_format()
        features = Features(matrix, dense="dense" in saved)
        require_digest(path, features.digest, expected)
    return features


def write_graph(path: Path, graph: Graph) -> None:
    """The names are the arguments of `Graph`."""
    sizes = {"num_nodes": graph.num_nodes, "num_relations": graph.num_relations, "directed": graph.directed}
    tensors = {name: getattr(graph, name) for name in ("edge_index", "edge_type", "edge_weight", "edge_time", "side")}
    write_arrays(path, sizes | tensors)


def read_graph(path: Path, features: Features | None, expected: str) -> Graph:
    with reading(path, _KIND):
        graph = Graph(x=features, **read_arrays(path))
        require_digest(path, graph.digest, expected)
    return graph


def write_ranking_set(path: Path, ranking_set: RankingSet) -> None:
    names = ("name", "role", "weight", "own_negatives", "missed", "fold", "has_new_nodes")
    fields = {name: getattr(ranking_set, name) for name in names}
    write_arrays(path, fields | {"pairs": ranking_set.pairs.array()})


def read_ranking_set(path: Path, graph: Graph, expected: str) -> RankingSet:
    with reading(path, _KIND):
        saved: dict[str, Any] = read_arrays(path)
        ranking_set = RankingSet(graph=graph, pairs=Pairs.from_array(saved.pop("pairs")), **saved)
        require_digest(path, ranking_set.digest, expected)
    return ranking_set


def write_calibration(path: Path, calibration: Calibration) -> None:
    write_arrays(path, vars(calibration) | {"digest": calibration.digest})


def read_calibration(path: Path, expected: str | None = None) -> Calibration:
    with reading(path, _KIND):
        saved = read_arrays(path)
        claimed, calibration = saved.pop("digest"), Calibration(**saved)
        require_digest(path, calibration.digest, expected or claimed)
    return calibration


def write_list_report(path: Path, report: ListReport) -> None:
    write_json(path, vars(report) | {"digest": digest(vars(report))})


def read_list_report(path: Path) -> ListReport:
    with reading(path, _KIND):
        saved = read_json(path)
        claimed = saved.pop("digest")
        require_digest(path, digest(saved), claimed)
        return ListReport(**saved)


def require_digest(path: Path, found: str, expected: str) -> None:
    if found != expected:
        raise LinkMoeError(f"{path}: the file is damaged or belongs to another run; its digest has changed")


_RECIPE = "feature-recipe.json"


def digests_of(split: Split) -> dict[str, Any]:
    """For the manifest. A set is on the training graph, and a graph has its features, unless these say otherwise."""
    graph, usual = split.graph, _features_digest(split.graph)
    return {
        "nodes": split.nodes.digest,
        "features": usual,
        "feature-recipe": split.feature_encoder and digest(split.feature_encoder),
        "training-graph": graph.digest,
        "serving-graph": split.serving_graph.digest,
        "pairs": {name: ranking_set.digest for name, ranking_set in split.sets.items()},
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
        jobs: list[tuple[Any, Path, Any]] = [(write_nodes, self.folder / "nodes.json", split.nodes)]
        jobs += [(write_features, self._features_file(key), each) for key, each in features.items()]
        jobs += [(write_graph, self._graph_file(key), each) for key, each in graphs.items()]
        jobs += [(write_ranking_set, self._pairs_file(name), each) for name, each in split.sets.items()]
        jobs += [(write_json, self.folder / _RECIPE, split.feature_encoder)] * bool(split.feature_encoder)
        for write, path, value in jobs:
            write(path, value)
        return {path for _, path, _ in jobs}

    def nodes(self) -> NodeIds:
        return read_nodes(self.folder / "nodes.json", self.digests["nodes"])

    def feature_encoder(self) -> dict[str, Any] | None:
        if not (expected := self.digests["feature-recipe"]):
            return None
        recipe = read_json(self.folder / _RECIPE)
        require_digest(self.folder / _RECIPE, digest(recipe), expected)
        return recipe

    def graphs(self, *keys: str) -> list[Graph]:
        """By their digests. What several of them share is read once."""

        @cache
        def features(key: str | None) -> Features | None:
            return None if key is None else read_features(self._features_file(key), key)

        @cache
        def graph(key: str) -> Graph:
            own = self.digests["features-of-graph"].get(key, self.digests["features"])
            return read_graph(self._graph_file(key), features(own), key)

        return [graph(key) for key in keys]

    def ranking_sets(self) -> dict[str, RankingSet]:
        sets, own = self.digests["pairs"], self.digests["graph-of-set"]
        graphs = self.graphs(*(own.get(name, self.digests["training-graph"]) for name in sets))
        return {
            name: read_ranking_set(self._pairs_file(name), graph, sets[name])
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


def code_digest(model_class: type[PairScorer]) -> str:
    """Of link-moe's version and of the files that define the class, so that an edited model is trained again."""
    files = [Path(inspect.getfile(base)) for base in model_class.__mro__ if issubclass(base, PairScorer)]
    return digest(version("link-moe"), *(np.fromfile(file, np.uint8) for file in files))


def write_model(path: Path, model: PairScorer, options: dict[str, Any], recipe: str) -> str:
    """Returns the model's digest. The recipe tells apart models without weights."""
    saved: dict[str, Any] = {
        "recipe": recipe,
        "options": options,
        "blueprint": model.blueprint,
        "state": {name: tensor.cpu() for name, tensor in model.state_dict().items()},
    }
    saved["digest"] = _digest_of(saved)
    with writing(path) as file:
        torch.save(saved, file)
    return saved["digest"]


def read_model(path: Path, model_class: Callable[..., Model], expected: str | None = None) -> tuple[Model, str]:
    """The model, ready to score, and its digest."""
    with reading(path, "a model's weights"):
        saved = torch.load(path, map_location="cpu", weights_only=True)
        require_digest(path, _digest_of(saved), expected or saved["digest"])
        return rebuilt(model_class, saved["options"], saved["blueprint"], saved["state"]), saved["digest"]


def rebuilt(
    model_class: Callable[..., Model], options: dict[str, Any], blueprint: dict[str, Any], state: dict[str, Any]
) -> Model:
    with torch.random.fork_rng(devices=[]):
        model = model_class(**options)
        model.construct(blueprint)
    model.load_state_dict(state)
    return model.eval()


def weights_digest(model: PairScorer) -> str:
    return _digest_of({"recipe": None, "options": None, "blueprint": model.blueprint, "state": model.state_dict()})


def _digest_of(saved: dict[str, Any]) -> str:
    state: dict[str, torch.Tensor] = saved["state"]
    layout = {name: [str(tensor.dtype), *tensor.shape] for name, tensor in state.items()}
    contents = (state[name].cpu().contiguous().flatten().view(torch.uint8).numpy() for name in sorted(state))
    return digest(saved["recipe"], saved["options"], saved["blueprint"], layout, *contents)
