"""A run's models, with the graph that they are asked about: the run's own, or a new one."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from link_moe.data.negatives import count_non_links
from link_moe.data.new_graph import Template
from link_moe.data.node_features import read_features_for_run
from link_moe.data.nodes import NodeIds
from link_moe.data.pair_set import Role
from link_moe.data.readers import own_features
from link_moe.data.reading import Reading
from link_moe.data.split import require_non_links, with_held_out
from link_moe.errors import LinkMoeError, unknown_name
from link_moe.experts.base import Expert
from link_moe.experts.registry import expert_class, expert_names
from link_moe.gate.module import GateModule
from link_moe.graph import Budget, Graph, Pairs
from link_moe.heuristics.columns import heuristic_names
from link_moe.mixture.calibration import Calibration
from link_moe.mixture.folder import Manifest, RunFolder
from link_moe.mixture.predictor import PAIRS_PER_PASS, Predictor
from link_moe.mixture.recommender import Recommender
from link_moe.mixture.serving import recalibrated
from link_moe.mixture.settings import GATE, left_out_on_new_nodes, registered_spelling
from link_moe.mixture.stored_models import read_model
from link_moe.nn.hardware import Hardware


@dataclass(frozen=True, eq=False)
class View:
    """`graph` is scored on. `known` has a run's held-out links too, and is a new graph itself."""

    folder: RunFolder
    manifest: Manifest
    predictor: Predictor
    calibration: Calibration
    feature_recipe: dict[str, Any] | None
    nodes: NodeIds
    graph: Graph
    known: Graph
    _held_out: dict[str, Pairs]
    is_new: bool = False

    @classmethod
    def of(cls, run: str | Path, graph: Any = None, encoding: str = "utf-8", accelerator: str = "cpu") -> "View":
        device, folder = Hardware.chosen(accelerator).device, RunFolder(run)
        manifest = folder.manifest()
        config, saved = manifest["config"], manifest["models"][GATE]
        nodes, serving = folder.nodes(manifest), folder.graph(manifest, "serving-graph")
        experts = {name: _read_expert(folder, manifest, name).to(device) for name in config["experts"]}
        gate = read_model(folder.weights_file(GATE, saved["recipe"]), GateModule, saved["digest"])[0].to(device)
        predictor = Predictor(
            experts, gate, Budget(**config["budget"]), config["for_ways_back"], config["repeat_floor"]
        )
        sets = {name: each for name, each in folder.pair_sets(manifest).items() if not each.has_new_nodes}
        held_out = {name: each.part(Role.POSITIVE) for name, each in sets.items() if name in ("valid", "test")}
        stored = folder.calibration(manifest), folder.feature_recipe(manifest)
        view = cls(
            folder, manifest, predictor, *stored, nodes, serving, with_held_out(serving, sets.values()), held_out
        )
        return view.on(graph, None, encoding)

    def on(self, graph: Any, features: Any, encoding: str) -> "View":
        """With the experts that can score unseen nodes. Without `graph`, this view."""
        if graph is None:
            if features is not None:
                raise LinkMoeError("--features describes the nodes of a new graph; give that with --graph")
            return self
        if features is not None and self.graph.features is None:
            raise LinkMoeError(f"{self.folder.path}: the run learned without features; leave out --features")
        left_out = left_out_on_new_nodes(self.predictor.experts, str(self.folder.path))
        if features is None and self.graph.features is not None:
            features = own_features(graph)
        table = (
            None
            if features is None
            else read_features_for_run(features, encoding, self.feature_recipe, self.graph.num_features)
        )
        reading = replace(Reading(**self.manifest["config"]["reading"]), encoding=encoding)
        template = Template(self.graph, self.nodes.relations, reading, self.feature_recipe)
        nodes, new, held_out = template.read(graph, table)
        predictor = replace(self.predictor, left_out=left_out)
        return replace(self, predictor=predictor, nodes=nodes, graph=new, known=new, _held_out=held_out, is_new=True)

    @property
    def experts(self) -> dict[str, Expert]:
        return {name: each for name, each in self.predictor.experts.items() if name not in self.predictor.left_out}

    @cached_property
    def recommender(self) -> Recommender:
        calibration = self.calibration
        if self.is_new:
            require_non_links("--graph", count_non_links(self.graph))
            calibration = recalibrated(calibration, self.predictor, self.graph, self.manifest["seed"])
        return Recommender(self.predictor, calibration, self.nodes, self.graph, self.known)

    def training_graph(self) -> Graph:
        return self.graph if self.is_new else self.folder.graph(self.manifest, "training-graph")

    def held_out(self) -> dict[str, Pairs]:
        return self._held_out

    def model_named(self, name: str) -> str:
        """One of the usable experts, or a heuristic."""
        name, known = registered_spelling(name), {*self.experts, *heuristic_names(self.graph)}
        if name in self.predictor.left_out:
            raise LinkMoeError(f"the expert {name!r} cannot score unseen nodes; choose from {', '.join(sorted(known))}")
        if name not in known:
            raise unknown_name("expert of this run", name, known)
        return name

    def logits(self, pairs: Pairs, expert: str | None = None) -> np.ndarray:
        """Of the mixture, or of one expert or heuristic."""
        name, predictor = expert and self.model_named(expert), self.predictor
        found = [
            predictor.alone(name, self.graph, some) if name else predictor.opinions(self.graph, some).score
            for some in pairs.chunks(PAIRS_PER_PASS)
        ]
        return np.concatenate([np.empty(0), *found])


def _read_expert(folder: RunFolder, manifest: Manifest, name: str) -> Expert:
    saved = manifest["models"][name]
    if name not in expert_names():
        raise LinkMoeError(
            f"{folder.path}: its expert {name!r} is not installed; install the package {saved['package']}"
        )
    return read_model(folder.weights_file(name, saved["recipe"]), expert_class(name), saved["digest"])[0]
