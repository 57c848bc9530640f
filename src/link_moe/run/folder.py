"""The run folder: where each file is, and the manifest that vouches for them.

The manifest is written when a run starts and again when it ends. Weights and logits are named after their
recipe, so a finished run stays whole while a change to it is trained, and one rename replaces it by the new one.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from link_moe.digests import digest
from link_moe.errors import LinkMoeError
from link_moe.files import PARTIAL_SUFFIX, changing, partial_of, read_json, reading, write_json, writing
from link_moe.graph import Graph
from link_moe.graph.nodes import NodeIds
from link_moe.run.plan import GATE
from link_moe.run.storage import DataFiles, digests_of, read_calibration, require_digest
from link_moe.serving.calibration import Calibration
from link_moe.tasks.ranking import RankingSet
from link_moe.tasks.split import Split

FORMAT = 2  # format 1 lacks only some sets of pairs and some reading options, and so is read as it is
_SUBFOLDERS = ("data", "experts/*", GATE, "heuristics", "serving")
_MODEL_FILES = ("weights-*.pt", "curves-*.csv", "cost-*.json")
_DATA_FILES = ("training-graph.npz", "graph-*.npz", "features-*.npz", "pairs-*.npz")

Manifest = dict[str, Any]


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.manifest_file = self.path / "manifest.json"
        self.metrics_file = self.path / "metrics.json"
        self._next_metrics_file = self.path / ".metrics-next.json"
        self._lock_file = self.path / ".link-moe.lock"
        self._data_files: set[Path] = set()

    def weights_file(self, model: str, recipe: str) -> Path:
        return self._model_folder(model) / f"weights-{recipe[:12]}.pt"

    def logits_file(self, model: str, recipe: str, ranking_set: str) -> Path:
        return self._model_folder(model) / f"logits-{recipe[:12]}-{ranking_set}.npy"

    def heuristics_file(self, ranking_set: str) -> Path:
        return self.path / "heuristics" / f"{ranking_set}.npy"

    def serving_file(self, name: str, recipe: str) -> Path:
        """`lists` or `calibration`, which depend on every model and on the test links."""
        return self.path / "serving" / f"{name}-{recipe[:12]}.{'json' if name == 'lists' else 'npz'}"

    # Writing.

    @contextmanager
    def claimed(self, split: Split, seed: int) -> Iterator[None]:
        """Hold the folder for this split, with its data stored. The system frees the lock of a killed process."""
        self._earlier_manifest(split, seed)  # a folder that is not ours gets no lock file
        with ExitStack() as stack:
            with changing(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(FileLock(self._lock_file, timeout=0))
                except Timeout:
                    raise LinkMoeError(
                        f"{self.path}: another run is writing to it; wait for that one, or choose another folder"
                    ) from None
                self._start(split, seed)
            yield

    def finish(self, split: Split, seed: int, metrics: dict[str, Any], **record: Any) -> None:
        """`record` holds `config`, and the recipe and digest of `serving` and of each of `models`."""
        write_json(self._next_metrics_file, metrics)
        digests = digests_of(split) | {"metrics": digest(metrics)}
        self._write_manifest(split, seed, finished=True, digests=digests, **record)
        with changing(self.path):
            self._next_metrics_file.replace(self.metrics_file)
            for file in list(self._outdated(list(split.sets), record)):
                file.unlink()

    def _start(self, split: Split, seed: int) -> None:
        earlier, digests = self._earlier_manifest(split, seed), digests_of(split)
        for folder in _SUBFOLDERS:
            for file in list(self.path.glob(f"{folder}/.*{PARTIAL_SUFFIX}")):
                file.unlink()
        finished = earlier is not None and earlier["finished"]
        if earlier is not None and finished and self._metrics_file_of(earlier) != self.metrics_file:
            self._next_metrics_file.replace(self.metrics_file)
        # Other test pairs overwrite data and caches, so the earlier run ends here.
        if earlier is None or (finished and _overwrites(digests, earlier["digests"])):
            self._write_manifest(split, seed, finished=False)
        self._data_files = DataFiles(self.path / "data", digests).write(split)

    def _earlier_manifest(self, split: Split, seed: int) -> Manifest | None:
        """Refuses a folder that holds anything but this run."""
        with reading(self.path, "a folder"):
            present = set(self.path.iterdir()) if self.path.exists() else set()
        if self.manifest_file not in present:
            if present - {self._lock_file, partial_of(self.manifest_file)}:
                raise LinkMoeError(f"{self.path}: is not empty and holds no run; choose another folder")
            return None
        earlier = self._any_manifest()
        if earlier["seed"] != seed:
            raise LinkMoeError(f"{self.path}: holds a run with the seed {earlier['seed']}; choose another folder")
        if earlier["training_digest"] != split.training_digest:
            raise LinkMoeError(f"{self.path}: holds a run on other data; choose another folder")
        return earlier

    def _outdated(self, sets: list[str], record: dict[str, Any]) -> Iterator[Path]:
        """The files of an expert that has left the run stay, so that it can join again untrained."""
        for name, model in record["models"].items():
            folder, recipe = self._model_folder(name), model["recipe"]
            yield from (file for each in _MODEL_FILES for file in folder.glob(each) if recipe[:12] not in file.name)
            yield from set(folder.glob("logits-*.npy")) - {self.logits_file(name, recipe, each) for each in sets}
        for pattern in ("serving/lists-*.json", "serving/calibration-*.npz"):
            yield from (file for file in self.path.glob(pattern) if record["serving"]["recipe"][:12] not in file.name)
        yield from set(self.path.glob("heuristics/*.npy")) - set(map(self.heuristics_file, sets))
        yield from {file for each in _DATA_FILES for file in self.path.glob(f"data/{each}")} - self._data_files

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
        return self._data(manifest).nodes()

    def feature_encoder(self, manifest: Manifest) -> dict[str, Any] | None:
        return self._data(manifest).feature_encoder()

    def graph(self, manifest: Manifest, name: str) -> Graph:
        """`training-graph` or `serving-graph`."""
        return self._data(manifest).graphs(manifest["digests"][name])[0]

    def ranking_sets(self, manifest: Manifest) -> dict[str, RankingSet]:
        """Each on its own graph."""
        return self._data(manifest).ranking_sets()

    def calibration(self, manifest: Manifest) -> Calibration:
        saved = manifest["serving"]
        return read_calibration(self.serving_file("calibration", saved["recipe"]), saved["digest"])

    def metrics(self, manifest: Manifest) -> dict[str, Any]:
        metrics = read_json(path := self._metrics_file_of(manifest))
        require_digest(path, digest(metrics), manifest["digests"]["metrics"])
        return metrics

    def _metrics_file_of(self, manifest: Manifest) -> Path:
        """A kill just after the manifest was written leaves its metrics waiting to be renamed."""
        waiting = self._next_metrics_file
        is_due = waiting.exists() and digest(read_json(waiting)) == manifest["digests"]["metrics"]
        return waiting if is_due else self.metrics_file

    def _any_manifest(self) -> Manifest:
        manifest = read_json(self.manifest_file)
        if not isinstance(manifest, dict) or not isinstance(manifest.get("format_version"), int):
            raise LinkMoeError(f"{self.manifest_file}: not the manifest of a link-moe run")
        if not 1 <= manifest["format_version"] <= FORMAT:
            raise LinkMoeError(
                f"{self.manifest_file}: format {manifest['format_version']} is unknown to this release, "
                f"which reads formats 1 to {FORMAT}; upgrade link-moe"
            )
        claimed = manifest.pop("digest", None)
        require_digest(self.manifest_file, digest(manifest), claimed)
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

    def _data(self, manifest: Manifest) -> DataFiles:
        return DataFiles(self.path / "data", manifest["digests"])


def _overwrites(digests: dict[str, Any], earlier: dict[str, Any]) -> bool:
    changed = any(earlier["pairs"].get(name, each) != each for name, each in digests["pairs"].items())
    return changed or digests["serving-graph"] != earlier["serving-graph"]


def write_training_log(folder: RunFolder, name: str, recipe: str, curves: pd.DataFrame, cost: dict[str, float]) -> None:
    with writing(_file(folder, name, recipe, "curves", ".csv")) as file:
        file.write(curves.to_csv(index=False).encode())
    write_json(_file(folder, name, recipe, "cost", ".json"), cost)


def read_curves(folder: RunFolder, manifest: Manifest, name: str) -> pd.DataFrame | None:
    """The table of `Curves`, or None for a model that was trained elsewhere."""
    path = _file(folder, name, manifest["models"][name]["recipe"], "curves", ".csv")
    with reading(path, "CSV"):
        return pd.read_csv(path, engine="pyarrow") if path.exists() else None


def read_cost(folder: RunFolder, manifest: Manifest, name: str) -> dict[str, float] | None:
    """`seconds` of training and the number of `parameters`, or None likewise."""
    path = _file(folder, name, manifest["models"][name]["recipe"], "cost", ".json")
    return read_json(path) if path.exists() else None


def _file(folder: RunFolder, name: str, recipe: str, kind: str, suffix: str) -> Path:
    return folder.weights_file(name, recipe).with_name(f"{kind}-{recipe[:12]}{suffix}")
