"""A run, and the manifest that vouches for its files.

The manifest is written when a run starts and again when it ends. Weights and logits are named after their cache
key, so a finished run stays whole while a change to it is trained, and one rename replaces it by the new one.
"""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from link_moe.digests import digest
from link_moe.errors import LinkMoeError
from link_moe.experts.model import LinkModel
from link_moe.experts.registry import expert_names, scoring_class
from link_moe.files import PARTIAL_SUFFIX, changing, partial_of, read_json, reading, write_json, writing_folder
from link_moe.gate.default import DefaultGate
from link_moe.gate.inputs import CachedSet, GateInputs
from link_moe.gate.ranks import ranked_set
from link_moe.gate.sole import SoleGate
from link_moe.graph import Graph
from link_moe.graph.features import Features
from link_moe.graph.nodes import NodeIds
from link_moe.heuristics.blocks import block_of
from link_moe.heuristics.scores import LinkHeuristics
from link_moe.io.changes import Changes
from link_moe.io.new_graph import Template
from link_moe.io.readers import own_features
from link_moe.run.layout import (
    DATA_PATTERNS,
    ENCODER_PATH,
    MODEL_FILES,
    NODES_PATH,
    SUBFOLDERS,
    data_files,
    digests_of,
    features_path,
    graph_path,
    heuristics_path,
    logits_path,
    model_path,
    pairs_path,
    serving_path,
)
from link_moe.run.schema import FORMAT, GATE, Digests, Manifest, Started, Stored, read_manifest, write_manifest
from link_moe.run.storage import (
    Compute,
    arrays_digest,
    cached,
    chunks_of,
    kept,
    model_file,
    negatives_from,
    read_cache,
    read_calibration,
    read_checked_json,
    read_curves,
    read_graph,
    read_model,
    read_nodes,
    read_ranking_set,
    read_signed,
    read_signed_arrays,
    read_stored_features,
    rebuilt,
    write_calibration,
    write_curves,
    write_model,
    write_signed,
    write_signed_arrays,
)
from link_moe.run.updates import PATTERN as UPDATE_FILES
from link_moe.run.updates import files_of, mark_as_outdated, read_update, write_update
from link_moe.serving.calibration import Calibration
from link_moe.serving.changes import Tally, Update, changed, session_after
from link_moe.serving.predictor import Predictor, unable_on_unseen_nodes
from link_moe.serving.session import Session
from link_moe.tasks.choice import TASKS
from link_moe.tasks.dataset import ReadOptions
from link_moe.tasks.ranking import RankingSet
from link_moe.tasks.split import Split
from link_moe.training.devices import Hardware
from link_moe.training.scorer import Model, Options, PairScorer

log = logging.getLogger(__name__)

Value = TypeVar("Value")
Arrays = dict[str, np.ndarray]
Metrics = dict[str, dict[str, dict[str, float]]]

BEFORE_UPDATE = "before_update"  # in metrics.json: the figures were taken before these changes
MANIFEST, METRICS, _NEXT_METRICS, _LOCK = "manifest.json", "metrics.json", ".metrics-next.json", ".link-moe.lock"


class Run:
    """The only reader and writer of a run folder. Without a `path` it holds the same in memory, until it is saved."""

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = Path(path or "")
        self.label = "the mixture" if path is None else str(path)
        self.at_work: dict[str, LinkModel] = {}  # the experts of a run that was just trained, with its graph prepared
        # By file name, each value with the function that would write it.
        self._memory: dict[str, tuple[Any, Callable[[Path, Any], Any]]] | None = {} if path is None else None

    @classmethod
    def open(cls, path: str | Path) -> "Run":
        """Of any format, which is migrated in memory."""
        run = cls(path)
        if not run.path.is_dir():
            raise LinkMoeError(f"{path}: no such run folder")
        _ = run.manifest
        return run

    # Reading a finished run.

    @cached_property
    def manifest(self) -> Manifest:
        if not isinstance(manifest := self._read(MANIFEST, read_manifest), Manifest):
            raise LinkMoeError(f"{self.path}: the run is not finished; repeat its command to resume it")
        return manifest

    @property
    def metrics(self) -> Metrics:
        """By part."""
        return {part: found for part, found in self.stored_metrics.items() if part != BEFORE_UPDATE}

    @cached_property
    def stored_metrics(self) -> dict[str, Any]:
        name = _NEXT_METRICS if self._has_metrics_due(self.manifest) else METRICS
        return self._read(name, read_checked_json, self.manifest.metrics_digest)

    @cached_property
    def split(self) -> Split:
        manifest, digests, config = self.manifest, self.manifest.digests, self.manifest.config

        @cache
        def features(key: str | None) -> Features | None:
            return None if key is None else self._read(features_path(digests, key), read_stored_features, key)

        @cache
        def graph(key: str) -> Graph:
            own = features(digests.features_of_graph.get(key, digests.features))
            return self._read(graph_path(digests, key), read_graph, own, key)

        sets = {}
        for name, expected in digests.pairs.items():
            own = graph(digests.graph_of_set.get(name, digests.training_graph))
            sets[name] = self._read(pairs_path(name), read_ranking_set, name, own, expected)
        return Split(
            manifest.data,
            TASKS[manifest.task],
            self._read(NODES_PATH, read_nodes, digests.nodes),
            graph(digests.training_graph),
            sets,
            graph(digests.serving_graph),
            manifest.evaluation["valid"].drawn,
            repeat_floor=config.repeat_floor,
            attribute_levels=config.attribute_levels,
            reading=ReadOptions(**dict(config.reading)),
            feature_encoder=self._read(ENCODER_PATH, read_checked_json, key)
            if (key := digests.feature_encoder)
            else None,
        )

    @cached_property
    def heuristics(self) -> LinkHeuristics:
        return block_of(self.manifest.config.heuristics, [TASKS[self.manifest.task].heuristics])

    def predictor(self, accelerator: str = "cpu", with_experts: bool = True) -> Predictor:
        """Without its experts it can still combine their cached logits."""
        device, config, serving = Hardware.chosen(accelerator).device, self.manifest.config, self.manifest.serving
        return Predictor(
            TASKS[self.manifest.task],
            self.heuristics,
            {name: self._expert(name).to(device) for name in config.experts if with_experts},
            self._model(GATE, DefaultGate if config.has_gate else SoleGate).to(device),
            config.reverse_links_expert,
            config.repeat_floor,
            self._read(serving_path("calibration", serving.key), read_calibration, serving.digest),
            thresholds=self.thresholds,
        )

    @cached_property
    def thresholds(self) -> dict[str, np.ndarray]:
        return {graph: self._arrays("thresholds", each)["logits"] for graph, each in self.manifest.thresholds.items()}

    def session(self, accelerator: str = "cpu") -> Session:
        """On the graph as its last update left it."""
        session = Session(self.predictor(accelerator), self.split.served, self.manifest.seed)
        return session if self.update is None else self.session_after(session, self.update)

    def session_after(self, session: Session, update: Update) -> Session:
        return session_after(session, update, self.label, len(update.served.nodes) > len(self.split.nodes))

    @cached_property
    def update(self) -> Update | None:
        return None if self.manifest.update is None else read_update(self.path, self.manifest.update)

    def updated(self, earlier: Update | None, changes: Callable[[Template, NodeIds], Changes]) -> Update:
        """With `changes` on top of an `earlier` update, or of the run's own graph. Nothing is written."""
        earlier = earlier or Update(
            self.split.served, self.thresholds.get(self.manifest.digests.serving_graph), Tally()
        )
        found = changed(earlier.served, earlier.thresholds, changes(Template(self.split), earlier.served.nodes))
        config = self.manifest.config
        if found.tally.nodes_added and set(config.left_out_on_new_nodes) == set(config.experts):
            raise unable_on_unseen_nodes(self.label, config.experts)
        return replace(found, tally=earlier.tally.plus(found.tally))

    @classmethod
    @contextmanager
    def changing(cls, path: str | Path) -> Iterator["Run"]:
        """The run as it is once no one else writes to it. The system frees the lock of a killed process."""
        lock = FileLock(cls.open(path).path / _LOCK)
        with changing(Path(path)), ExitStack() as stack:
            try:
                stack.enter_context(lock.acquire(timeout=1))
            except Timeout:
                log.info("%s: waiting for another process that is writing to it", path)
                stack.enter_context(lock)
            yield cls.open(path)

    def keep_update(self, update: Update) -> None:
        """Within `changing`. The files of the last update stay, since a reader may have just read its manifest."""
        self._settle_metrics(self.manifest)
        stored, earlier = write_update(self.path, update), self.manifest.update
        metrics: dict[str, Any] = self.metrics | {BEFORE_UPDATE: stored.tally}
        changes = {"format_version": FORMAT, "update": stored, "metrics_digest": digest(metrics)}
        write_json(self.path / _NEXT_METRICS, metrics)
        write_manifest(self.path / MANIFEST, manifest := self.manifest.model_copy(update=changes))
        self._settle_metrics(manifest)
        self.manifest, self.update, self.stored_metrics = manifest, update, metrics
        mark_as_outdated(self.path / "report.html")
        needed = {self.path / name for each in (stored, earlier) for name in files_of(each).values()}
        for file in {*self.path.glob(UPDATE_FILES), *self.path.glob(f"data/.*{PARTIAL_SUFFIX}")} - needed:
            file.unlink()

    def session_on(self, own: Session, graph: Any, features: Any, options: ReadOptions) -> Session:
        """On a new graph, with the experts that can score unseen nodes. Without one, the run's `own` session."""
        if graph is None:
            if features is not None:
                raise LinkMoeError("--features describes the nodes of a new graph; give that with --graph")
            return own
        if features is not None and own.graph.features is None:
            raise LinkMoeError(f"{self.label}: the run learned without features; leave out --features")
        predictor = own.predictor.for_unseen_nodes(self.label)
        if features is None and own.graph.features is not None:
            features = own_features(graph)
        return Session(predictor, Template(self.split).read(graph, features, options), own.seed)

    def cached(self, name: str) -> CachedSet:
        """One of the scored sets, with the experts' logits and ranks, and the heuristics."""
        return ranked_set(self._unranked(name), self.thresholds)

    def _unranked(self, name: str) -> CachedSet:
        held_out, config = self.split.sets[name], self.manifest.config
        if stored := self.manifest.list_negatives.get(name):
            return negatives_from(self._arrays("negatives", stored), name, held_out.graph)
        unable = config.left_out_on_new_nodes if held_out.has_new_nodes else []
        logits = [None if expert in unable else self.logits(expert, name) for expert in config.experts]
        table = self._read(heuristics_path(name), read_cache, held_out, self.manifest.heuristics_key)
        return CachedSet(held_out, GateInputs.of(held_out.graph, held_out.pairs, logits, table))

    def logits(self, model: str, name: str) -> np.ndarray:
        """Of an expert or, for `valid`, of the gate's fold models."""
        if model == GATE and not self.manifest.config.has_gate:
            [model] = self.manifest.config.experts
        stored = self.manifest.models[model]
        return self._read(logits_path(model, stored.key, name), read_cache, self.split.sets[name], stored.digest)

    def curves(self, model: str) -> pd.DataFrame | None:
        """None for a model that was trained elsewhere. No score depends on this or on the cost, so no digest does."""
        return self._training_log(model, "curves", read_curves)

    def cost(self, model: str) -> dict[str, float] | None:
        """`seconds` of training and the number of `parameters`."""
        return self._training_log(model, "cost", read_json)

    def files_to_load(self) -> dict[str, Path]:
        """By name, what `link_moe.load` reads: no cache, and nothing that the user keeps in the folder."""
        patterns = (
            MANIFEST,
            METRICS,
            "data/[!.]*",
            "experts/*/weights-*.pt",
            "gate/weights-*.pt",
            "serving/calibration-*",
            "serving/thresholds-*",
        )
        return {file.relative_to(self.path).as_posix(): file for each in patterns for file in self.path.glob(each)}

    @property
    def is_on_disk(self) -> bool:
        return self._memory is None

    def save(self, path: Path, update: Update | None) -> Manifest:
        """With that `update` in place of its own. The folder must be new or empty."""
        with writing_folder(path, "this run", MANIFEST) as draft:
            for name, (value, write) in (self._memory or {}).items():
                write(draft / name, value)
            if self._memory is None:
                self._copy_into(draft)
            saved = Run.open(draft)
            if update is not None:
                saved.keep_update(update)
        return saved.manifest

    def _copy_into(self, draft: Path) -> None:
        """As it was trained, whatever updates have come since."""
        with reading(self.path, "a run folder"):
            for file in [file for folder in SUBFOLDERS for file in self.path.glob(f"{folder}/[!.]*")]:
                if not file.match(UPDATE_FILES):
                    (copy := draft / file.relative_to(self.path)).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
        trained = {"format_version": FORMAT, "update": None, "metrics_digest": digest(self.metrics)}
        manifest, now = (each.manifest.model_copy(update=trained) for each in (self, Run.open(self.path)))
        if manifest != now:
            raise LinkMoeError(f"{self.path}: the run has changed since it was loaded; load it again")
        write_json(draft / METRICS, self.metrics)
        write_manifest(draft / MANIFEST, manifest)

    # Training it.

    @contextmanager
    def claimed(self, split: Split, started: Started) -> Iterator[Digests]:
        """Hold the folder for this split, with its data stored. The system frees the lock of a killed process."""
        digests = digests_of(split)
        with ExitStack() as stack:
            if self._memory is None:
                self._earlier(started)  # a folder that is not ours gets no lock file
                with changing(self.path):
                    self.path.mkdir(parents=True, exist_ok=True)
                    try:
                        stack.enter_context(FileLock(self.path / _LOCK, timeout=0))
                    except Timeout:
                        raise LinkMoeError(
                            f"{self.path}: another run is writing to it; wait for that one, or choose another folder"
                        ) from None
                    self._start(started, digests)
            for name, (value, write) in data_files(split, digests).items():
                self._write(name, write, value)
            yield digests

    def trained(self, name: str, key: str, model_class: Callable[..., Model]) -> tuple[Model, str] | None:
        """The model with this cache key and its digest, if the folder has it."""
        if (saved := self._saved_model(name, key)) is None:
            return None
        return rebuilt(model_class, saved, self.path / model_path(name, key, "weights")), saved["digest"]

    def keep_model(self, name: str, key: str, model: PairScorer, options: Options) -> str:
        """Returns its digest."""
        self._write(model_path(name, key, "weights"), write_model, saved := model_file(model, options, key))
        return saved["digest"]

    def keep_training_log(self, name: str, key: str, curves: pd.DataFrame, cost: dict[str, float]) -> None:
        self._write(model_path(name, key, "curves"), write_curves, curves)
        self._write(model_path(name, key, "cost"), write_json, cost)

    def kept_logits(self, name: str, stored: Stored, held_out: RankingSet, compute: Compute) -> np.ndarray:
        return self._kept_rows(logits_path(name, stored.key, held_out.name), held_out, stored.digest, compute)

    def kept_heuristics(self, key: str, held_out: RankingSet, compute: Compute) -> np.ndarray:
        return self._kept_rows(heuristics_path(held_out.name), held_out, key, compute)

    def kept_lists(self, key: str, measure: Callable[[], dict[str, Any]], kind: str = "lists") -> dict[str, Any]:
        return self._kept(serving_path(kind, key), read_signed, write_signed, measure)

    def kept_calibration(self, key: str, make: Callable[[], Calibration]) -> Calibration:
        return self._kept(serving_path("calibration", key), read_calibration, write_calibration, make)

    def kept_arrays(self, kind: str, key: str, make: Callable[[], Arrays]) -> tuple[Arrays, Stored]:
        arrays = self._kept(serving_path(kind, key), read_signed_arrays, write_signed_arrays, make)
        return arrays, Stored(key=key, digest=arrays_digest(arrays))

    def finish(self, split: Split, manifest: Manifest, metrics: Metrics) -> None:
        self._write(_NEXT_METRICS if self._memory is None else METRICS, write_json, metrics)
        self._write(MANIFEST, write_manifest, manifest)
        if self._memory is None:
            with changing(self.path):
                (self.path / _NEXT_METRICS).replace(self.path / METRICS)
                for file in self._outdated(split, manifest):
                    file.unlink()

    def _saved_model(self, name: str, key: str) -> dict[str, Any] | None:
        path = self.path / model_path(name, key, "weights")
        return read_model(path) if self._memory is None and path.exists() else None

    def _start(self, started: Started, digests: Digests) -> None:
        earlier = self._earlier(started)
        for file in [file for folder in SUBFOLDERS for file in self.path.glob(f"{folder}/.*{PARTIAL_SUFFIX}")]:
            file.unlink()
        if isinstance(earlier, Manifest):
            self._settle_metrics(earlier)
        # Other test pairs overwrite data and caches, so the earlier run ends here.
        if earlier is None or (isinstance(earlier, Manifest) and _overwrites(digests, earlier.digests)):
            write_manifest(self.path / MANIFEST, started)

    def _earlier(self, started: Started) -> Started | None:
        """Refuses a folder that holds anything but this run."""
        with reading(self.path, "a folder"):
            present = {path.name for path in self.path.iterdir()} if self.path.exists() else set()
        if MANIFEST not in present:
            if present - {_LOCK, partial_of(Path(MANIFEST)).name}:
                raise LinkMoeError(f"{self.path}: is not empty and holds no run; choose another folder")
            return None
        earlier = read_manifest(self.path / MANIFEST)
        if earlier.seed != started.seed:
            raise LinkMoeError(f"{self.path}: holds a run with the seed {earlier.seed}; choose another folder")
        if earlier.training_digest != started.training_digest:
            raise LinkMoeError(f"{self.path}: holds a run on other data; choose another folder")
        if isinstance(earlier, Manifest) and earlier.update is not None:
            raise LinkMoeError(f"{self.path}: has been updated, and a new run would lose that; choose another folder")
        return earlier

    def _outdated(self, split: Split, manifest: Manifest) -> set[Path]:
        """The files of an expert that has left the run stay, so that it can join again untrained."""
        patterns = ["serving/lists-*.json", "serving/cold-*.json", "heuristics/*.npy"]
        patterns += [f"serving/{kind}-*.npz" for kind in ("calibration", "thresholds", "negatives")]
        patterns += [f"data/{each}" for each in DATA_PATTERNS]
        current = [serving_path(kind, manifest.serving.key) for kind in ("lists", "cold", "calibration")]
        current += [*data_files(split, manifest.digests), *map(heuristics_path, split.sets)]
        current += [serving_path("thresholds", each.key) for each in manifest.thresholds.values()]
        current += [serving_path("negatives", each.key) for each in manifest.list_negatives.values()]
        for name, stored in manifest.models.items():
            patterns += [logits_path(name, "*", "*"), *(model_path(name, "*", kind) for kind in MODEL_FILES)]
            current += [logits_path(name, stored.key, each) for each in split.sets]
            current += [model_path(name, stored.key, kind) for kind in MODEL_FILES]
        return {file for each in patterns for file in self.path.glob(each)} - {self.path / name for name in current}

    def _settle_metrics(self, manifest: Manifest) -> None:
        if self._has_metrics_due(manifest):
            (self.path / _NEXT_METRICS).replace(self.path / METRICS)

    def _has_metrics_due(self, manifest: Manifest) -> bool:
        """A kill just after the manifest was written leaves its metrics waiting to be renamed."""
        waiting = self.path / _NEXT_METRICS
        return self._memory is None and waiting.exists() and digest(read_json(waiting)) == manifest.metrics_digest

    def _expert(self, name: str) -> LinkModel:
        return self.at_work.pop(name, None) or self._model(name, self._scoring_class(name))

    def _model(self, name: str, model_class: Callable[..., Model]) -> Model:
        stored = self.manifest.models[name]
        file = model_path(name, stored.key, "weights")
        return rebuilt(model_class, self._read(file, read_model, stored.digest), self.path / file)

    def _arrays(self, kind: str, stored: Stored) -> Arrays:
        return self._read(serving_path(kind, stored.key), read_signed_arrays, stored.digest)

    def _scoring_class(self, name: str) -> type[LinkModel]:
        if name not in expert_names():
            package = self.manifest.models[name].package
            raise LinkMoeError(f"{self.label}: its expert {name!r} is not installed; install the package {package}")
        return scoring_class(name)

    def _training_log(self, model: str, kind: str, read: Callable[[Path], Value]) -> Value | None:
        name = model_path(model, self.manifest.models[model].key, kind)
        exists = (self.path / name).exists() if self._memory is None else name in self._memory
        return self._read(name, read) if exists else None

    # In the folder, or in memory.

    def _read(self, name: str, read: Callable[..., Value], *arguments: Any) -> Value:
        return read(self.path / name, *arguments) if self._memory is None else self._memory[name][0]

    def _write(self, name: str, write: Callable[[Path, Value], Any], value: Value) -> Value:
        if self._memory is None:
            write(self.path / name, value)
        else:
            self._memory[name] = value, write
        return value

    def _kept(
        self, name: str, read: Callable[[Path], Value], write: Callable[[Path, Value], None], make: Callable[[], Value]
    ) -> Value:
        return kept(self.path / name, read, write, make) if self._memory is None else self._write(name, write, make())

    def _kept_rows(self, name: str, held_out: RankingSet, model: str, compute: Compute) -> np.ndarray:
        if self._memory is None:
            return cached(self.path / name, held_out, model, compute)
        rows = np.concatenate([compute(some) for some in chunks_of(held_out)], dtype=np.float64)
        return self._write(name, lambda path, rows: cached(path, held_out, model, rows.__getitem__), rows)


def _overwrites(digests: Digests, earlier: Digests) -> bool:
    changed = any(earlier.pairs.get(name, each) != each for name, each in digests.pairs.items())
    return changed or digests.serving_graph != earlier.serving_graph
