"""Where each file of a run is, within its folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from link_moe.digests import digest
from link_moe.files import write_json
from link_moe.graph import Graph
from link_moe.run.schema import GATE, Digests
from link_moe.run.storage import write_features, write_nodes, write_ranking_set, write_stored_graph
from link_moe.tasks.split import Split

MODEL_FILES = {"weights": ".pt", "curves": ".csv", "cost": ".json"}
NODES_PATH, ENCODER_PATH = "data/nodes.json", "data/feature-recipe.json"
SUBFOLDERS = ("data", "experts/*", GATE, "heuristics", "serving", "queries")
DATA_PATTERNS = ("training-graph.npz", "graph-*.npz", "features-*.npz", "pairs-*.npz")


def _model_folder(model: str) -> str:
    return GATE if model == GATE else f"experts/{model}"


def model_path(model: str, key: str, kind: str) -> str:
    return f"{_model_folder(model)}/{kind}-{key[:12]}{MODEL_FILES[kind]}"


def logits_path(model: str, key: str, set_name: str) -> str:
    return f"{_model_folder(model)}/logits-{key[:12]}-{set_name}.npy"


def heuristics_path(set_name: str) -> str:
    return f"heuristics/{set_name}.npy"


def serving_path(kind: str, key: str) -> str:
    return f"serving/{kind}-{key[:12]}.{'json' if kind in ('lists', 'cold') else 'npz'}"


def graph_path(digests: Digests, key: str) -> str:
    names = {digests.training_graph: "training-graph", digests.serving_graph: "serving-graph"}
    return f"data/{names.get(key, f'graph-{key[:12]}')}.npz"


def features_path(digests: Digests, key: str) -> str:
    return "data/features.npz" if key == digests.features else f"data/features-{key[:12]}.npz"


def pairs_path(set_name: str) -> str:
    return f"data/pairs-{set_name}.npz"


def data_files(split: Split, digests: Digests) -> dict[str, tuple[Any, Callable[[Path, Any], None]]]:
    """By name, what each holds and the function that writes it. Each graph and feature matrix is there once."""
    files: dict[str, Any] = {NODES_PATH: (split.nodes, write_nodes)}
    for graph in _graphs(split):
        files[graph_path(digests, graph.digest)] = graph, write_stored_graph
        if graph.features is not None:
            files[features_path(digests, graph.features.digest)] = graph.features, write_features
    files |= {pairs_path(name): (each, write_ranking_set) for name, each in split.sets.items()}
    return files | ({ENCODER_PATH: (split.feature_encoder, write_json)} if split.feature_encoder else {})


def digests_of(split: Split) -> Digests:
    features = {each.digest: None if each.features is None else each.features.digest for each in _graphs(split)}
    usual = features[split.graph.digest]
    return Digests(
        nodes=split.nodes.digest,
        features=usual,
        feature_encoder=digest(split.feature_encoder) if split.feature_encoder else None,
        training_graph=split.graph.digest,
        serving_graph=split.serving_graph.digest,
        pairs={name: each.digest for name, each in split.sets.items()},
        graph_of_set={name: each.graph.digest for name, each in split.sets.items() if each.graph is not split.graph},
        features_of_graph={key: own for key, own in features.items() if own != usual},
    )


def _graphs(split: Split) -> list[Graph]:
    return [split.graph, split.serving_graph, *(each.graph for each in split.sets.values())]
