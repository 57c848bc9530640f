"""A run's models, with the graph that they are asked about: the run's own, or a new one."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from link_moe.errors import LinkMoeError, unknown_name
from link_moe.experts.base import Expert
from link_moe.experts.registry import expert_class, expert_names
from link_moe.gate.module import GateModule
from link_moe.graph import Budget, Graph, Pairs
from link_moe.graph.nodes import NodeIds
from link_moe.heuristics.triple_scores import heuristic_names
from link_moe.io.new_graph import Template
from link_moe.io.readers import own_features
from link_moe.run.folder import Manifest, RunFolder
from link_moe.run.plan import GATE, left_out_on_new_nodes, registered_spelling
from link_moe.run.storage import read_model
from link_moe.serving.calibration import Calibration
from link_moe.serving.predictor import PAIRS_PER_PASS, Predictor
from link_moe.serving.recommender import Recommender
from link_moe.serving.serving import recalibrated
from link_moe.tasks.dataset import PLAIN, ReadOptions
from link_moe.tasks.space import PairSpace
from link_moe.tasks.split import UNRANKED, held_out_links, known_non_links, require_non_links, with_held_out
from link_moe.training.devices import Hardware


@dataclass(frozen=True, eq=False)
class View:
    """`graph` is scored on. `known` has a run's held-out links too, and is a new graph itself."""

    folder: RunFolder
    manifest: Manifest
    predictor: Predictor
    calibration: Calibration
    feature_encoder: dict[str, Any] | None
    nodes: NodeIds
    graph: Graph
    known: Graph
    non_links: Pairs
    _held_out: dict[str, Pairs]
    is_new: bool = False

    @classmethod
    def of(cls, run: str | Path, graph: Any = None, options: ReadOptions = PLAIN, accelerator: str = "cpu") -> "View":
        device, folder = Hardware.chosen(accelerator).device, RunFolder(run)
        manifest = folder.manifest()
        config, saved = manifest["config"], manifest["models"][GATE]
        nodes, serving = folder.nodes(manifest), folder.graph(manifest, "serving-graph")
        experts = {name: _read_expert(folder, manifest, name).to(device) for name in config["experts"]}
        gate = read_model(folder.weights_file(GATE, saved["recipe"]), GateModule, saved["digest"])[0].to(device)
        predictor = Predictor(
            experts, gate, Budget(**config["budget"]), config["for_ways_back"], config["repeat_floor"]
        )
        sets = {name: each for name, each in folder.ranking_sets(manifest).items() if not each.has_new_nodes}
        held_out = {name: held_out_links(sets, name) for name in UNRANKED if name in sets}
        stored = folder.calibration(manifest), folder.feature_encoder(manifest)
        known = with_held_out(serving, sets.values()), known_non_links(sets)
        return cls(folder, manifest, predictor, *stored, nodes, serving, *known, held_out).on(graph, None, options)

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions.among(self.manifest["config"]["reading"])

    def on(self, graph: Any, features: Any, options: ReadOptions) -> "View":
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
        template = Template(self.graph, self.nodes.relations, self.reading, self.feature_encoder)
        nodes, new, held_out, non_links = template.read(graph, features, options)
        view = replace(self, predictor=replace(self.predictor, left_out=left_out), _held_out=held_out, is_new=True)
        return replace(view, nodes=nodes, graph=new, known=new, non_links=non_links or self.non_links[:0])

    @property
    def experts(self) -> dict[str, Expert]:
        return {name: each for name, each in self.predictor.experts.items() if name not in self.predictor.left_out}

    @cached_property
    def recommender(self) -> Recommender:
        calibration = self.calibration
        if self.is_new:
            require_non_links("--graph", PairSpace(self.graph).count())
            calibration = recalibrated(calibration, self.predictor, self.graph, self.non_links, self.manifest["seed"])
        return Recommender(self.predictor, calibration, self.nodes, self.graph, self.known, self.non_links)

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
