"""The run folder: where each file is, and the manifest that vouches for them.

The manifest is written when a run starts and again when it ends. Weights and logits are named after their
recipe, so a finished run stays whole while a change to it is trained.
"""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from link_moe.data.nodes import NodeIds
from link_moe.data.pair_set import PairSet
from link_moe.data.split import Split
from link_moe.digests import digest
from link_moe.errors import LinkMoeError
from link_moe.files import PARTIAL_SUFFIX, read_json, reading, write_json
from link_moe.graph import Graph
from link_moe.mixture import stored_data
from link_moe.mixture.calibration import Calibration
from link_moe.mixture.settings import GATE

FORMAT = 1

Manifest = dict[str, Any]


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.manifest_file = self.path / "manifest.json"
        self.metrics_file = self.path / "metrics.json"

    def weights_file(self, model: str, recipe: str) -> Path:
        return self._model_folder(model) / f"weights-{recipe[:12]}.pt"

    def logits_file(self, model: str, recipe: str, pair_set: str) -> Path:
        return self._model_folder(model) / f"logits-{recipe[:12]}-{pair_set}.npz"

    def heuristics_file(self, pair_set: str) -> Path:
        return self.path / "heuristics" / f"{pair_set}.npz"

    def serving_file(self, name: str, recipe: str) -> Path:
        """`lists` or `calibration`, which depend on every model and on the test links."""
        return self.path / "serving" / f"{name}-{recipe[:12]}.{'json' if name == 'lists' else 'npz'}"

    # Writing.

    def start(self, split: Split, seed: int) -> None:
        """Claim the folder for this split, or find that it is already this split's."""
        if self.manifest_file.exists():
            earlier = self._any_manifest()
            if earlier["seed"] != seed:
                raise LinkMoeError(f"{self.path}: holds a run with the seed {earlier['seed']}; choose another folder")
            if earlier["training_digest"] != split.training_digest:
                raise LinkMoeError(f"{self.path}: holds a run on other data; choose another folder")
        else:
            with reading(self.path, "a folder"):
                if self.path.exists() and any(not item.name.endswith(PARTIAL_SUFFIX) for item in self.path.iterdir()):
                    raise LinkMoeError(f"{self.path}: is not empty and holds no run; choose another folder")
            self._write_manifest(split, seed, finished=False)
        stored_data.write_nodes(self._data_file("nodes", ".json"), split.nodes)
        stored_data.write_graph(self._data_file("training-graph"), split.graph)
        if split.graph.features is not None:
            stored_data.write_features(self._data_file("features"), split.graph.features)

    def finish(self, split: Split, seed: int, metrics: dict[str, Any], **record: Any) -> None:
        """`record` holds `config`, and the recipe and digest of `serving` and of each of `models`."""
        stored_data.write_graph(self._data_file("serving-graph"), split.serving_graph)
        for name, pair_set in split.sets.items():
            stored_data.write_pair_set(self._data_file(f"pairs-{name}"), pair_set)
        write_json(self.metrics_file, metrics)
        digests = {
            "nodes": split.nodes.digest,
            "features": split.graph.features and split.graph.features.digest,
            "training-graph": split.graph.digest,
            "serving-graph": split.serving_graph.digest,
            "pairs": {name: pair_set.digest for name, pair_set in split.sets.items()},
            "metrics": digest(metrics),
        }
        self._write_manifest(split, seed, finished=True, digests=digests, **record)
        for name, model in record["models"].items():
            for file in [
                *self._model_folder(name).glob("weights-*.pt"),
                *self._model_folder(name).glob("logits-*.npz"),
            ]:
                if model["recipe"][:12] not in file.name:
                    file.unlink()
        for file in [*self.path.glob("serving/lists-*.json"), *self.path.glob("serving/calibration-*.npz")]:
            if record["serving"]["recipe"][:12] not in file.name:
                file.unlink()

    # Reading.

    def manifest(self) -> Manifest:
        """Of a finished run."""
        if not self.path.is_dir():
            raise LinkMoeError(f"{self.path}: no such run folder")
        manifest = self._any_manifest()
        if not manifest["finished"]:
            raise LinkMoeError(f"{self.path}: the run is not finished; repeat its command to resume it")
        return manifest

    def nodes(self, manifest: Manifest) -> NodeIds:
        return stored_data.read_nodes(self._data_file("nodes", ".json"), manifest["digests"]["nodes"])

    def graph(self, manifest: Manifest, name: str) -> Graph:
        """`training-graph` or `serving-graph`."""
        digests = manifest["digests"]
        features = digests["features"] and stored_data.read_features(self._data_file("features"), digests["features"])
        return stored_data.read_graph(self._data_file(name), features, digests[name])

    def pair_sets(self, manifest: Manifest) -> dict[str, PairSet]:
        graph = self.graph(manifest, "training-graph")
        return {
            name: stored_data.read_pair_set(self._data_file(f"pairs-{name}"), graph, expected)
            for name, expected in manifest["digests"]["pairs"].items()
        }

    def calibration(self, manifest: Manifest) -> Calibration:
        saved = manifest["serving"]
        return stored_data.read_calibration(self.serving_file("calibration", saved["recipe"]), saved["digest"])

    def metrics(self, manifest: Manifest) -> dict[str, Any]:
        metrics = read_json(self.metrics_file)
        stored_data.require_digest(self.metrics_file, digest(metrics), manifest["digests"]["metrics"])
        return metrics

    def _any_manifest(self) -> Manifest:
        manifest = read_json(self.manifest_file)
        if not isinstance(manifest, dict) or not isinstance(manifest.get("format_version"), int):
            raise LinkMoeError(f"{self.manifest_file}: not the manifest of a link-moe run")
        if manifest["format_version"] != FORMAT:
            raise LinkMoeError(
                f"{self.manifest_file}: format {manifest['format_version']} is unknown to this release, "
                f"which reads format {FORMAT}; upgrade link-moe"
            )
        claimed = manifest.pop("digest", None)
        stored_data.require_digest(self.manifest_file, digest(manifest), claimed)
        return manifest

    def _write_manifest(self, split: Split, seed: int, **fields: Any) -> None:
        manifest = {
            "format_version": FORMAT,
            "package_version": version("link-moe"),
            "data": split.name,
            "seed": seed,
            "training_digest": split.training_digest,
            **fields,
        }
        write_json(self.manifest_file, manifest | {"digest": digest(manifest)})

    def _model_folder(self, model: str) -> Path:
        return self.path / GATE if model == GATE else self.path / "experts" / model

    def _data_file(self, name: str, suffix: str = ".npz") -> Path:
        return self.path / "data" / f"{name}{suffix}"
