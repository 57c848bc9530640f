"""The files of a run besides its manifest: JSON, plain arrays and tensors, so that opening one executes nothing.

The strings here are stored names. Every reader checks what it read against a digest.
"""

import hashlib
import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from link_moe.arrays import CAN_MAP, read_arrays, write_arrays
from link_moe.digests import digest
from link_moe.errors import LinkMoeError
from link_moe.files import read_json, reading, write_json, writing
from link_moe.gate.inputs import CachedSet, GateInputs
from link_moe.graph import Graph, Pairs
from link_moe.graph.extras import Extras
from link_moe.graph.features import Features
from link_moe.graph.keys import KeySpace
from link_moe.graph.nodes import NodeIds
from link_moe.progress import portions
from link_moe.serving.calibration import Calibration
from link_moe.tasks.ranking import RankingSet, Role
from link_moe.training.scorer import Model, Options, PairScorer

log = logging.getLogger(__name__)

Value = TypeVar("Value")
Compute = Callable[[slice], np.ndarray]  # the values of some rows of a set

_KIND = "part of a run"
ROWS_PER_CHUNK = 2**21
_MISMATCHES = {"graph": "another graph", "pairs": "other pairs, or another order of them", "model": "another model"}


def require_digest(path: Path, found: str, expected: str | None) -> None:
    if found != expected:
        raise LinkMoeError(f"{path}: the file is damaged or belongs to another run; its digest has changed")


def kept(
    path: Path, read: Callable[[Path], Value], write: Callable[[Path, Value], None], make: Callable[[], Value]
) -> Value:
    """For a file that is named after its cache key."""
    if path.exists():
        try:
            return read(path)
        except LinkMoeError as error:
            log.warning("%s; computing it again", error)
    write(path, value := make())
    return value


# JSON.


def read_checked_json(path: Path, expected: str) -> Any:
    require_digest(path, digest(value := read_json(path)), expected)
    return value


def write_signed(path: Path, value: dict[str, Any]) -> None:
    """With its own digest inside."""
    write_json(path, value | {"digest": digest(value)})


def unsigned(path: Path, saved: dict[str, Any]) -> dict[str, Any]:
    claimed = saved.pop("digest", None)
    require_digest(path, digest(saved), claimed)
    return saved


def read_signed(path: Path) -> dict[str, Any]:
    with reading(path, _KIND):
        return unsigned(path, read_json(path))


# The data.


def write_nodes(path: Path, nodes: NodeIds) -> None:
    side = None if nodes.side is None else nodes.side.tolist()
    write_json(
        path,
        {
            "ids": nodes.ids.tolist(),
            "side": side,
            "relations": nodes.relations.tolist(),
            "graph_column": nodes.graph_column,
        },
    )


def read_nodes(path: Path, expected: str) -> NodeIds:
    with reading(path, _KIND):
        saved = read_json(path)
        nodes = NodeIds(saved["ids"], saved["side"], saved["relations"], saved.get("graph_column"))
        require_digest(path, nodes.digest, expected)
    return nodes


def write_features(path: Path, features: Features) -> None:
    rows = features.matrix
    if isinstance(rows, np.ndarray):
        write_arrays(path, {"dense": rows})
    else:
        write_arrays(path, {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr, "shape": rows.shape})


def read_stored_features(path: Path, expected: str) -> Features:
    with reading(path, _KIND):
        saved = read_arrays(path)
        matrix = saved.get("dense")
        if matrix is None:
            matrix = sparse.csr_array((saved["data"], saved["indices"], saved["indptr"]), tuple(saved["shape"]))
            matrix.check_format()
        features = Features(matrix, dense="dense" in saved, copy=False)
        require_digest(path, features.digest, expected)
    return features


def write_stored_graph(path: Path, graph: Graph) -> None:
    sizes = {"num_nodes": graph.num_nodes, "num_relations": graph.num_relations, "directed": graph.directed}
    links = dict(zip(("keys", "edge_weight", "edge_time"), graph.entries, strict=True))
    write_arrays(path, sizes | links | {"side": graph.side} | graph.extras.present)


def read_graph(path: Path, features: Features | None, expected: str) -> Graph:
    with reading(path, _KIND):
        saved = read_arrays(path)
        graph = Graph(
            np.empty((2, 0)),
            saved["num_nodes"],
            x=features,
            directed=saved["directed"],
            side=saved.get("side"),
            edge_type=[] if saved["num_relations"] else None,
            num_relations=saved["num_relations"],
            extras=Extras(**{each.name: saved.get(each.name) for each in fields(Extras)}),
        )
        if "keys" not in saved:  # formats 1 to 4 spell the entries out
            space = KeySpace(graph.num_nodes, graph.num_relations, graph.directed)
            saved["keys"] = space.pack([*saved["edge_index"], *([saved["edge_type"]] if graph.num_relations else [])])
        graph = graph.with_entries(saved["keys"], saved.get("edge_weight"), saved.get("edge_time"))
        require_digest(path, graph.digest, expected)
    return graph


def write_ranking_set(path: Path, held_out: RankingSet) -> None:
    rows = {"pairs": held_out.pairs.array(), "role": held_out.role, "weight": held_out.weight}
    facts = {
        "own_negatives": held_out.own_negatives,
        "missed": held_out.missed,
        "has_new_nodes": held_out.has_new_nodes,
        "by_source": held_out.by_source,
        "time": held_out.pairs.time,
    }
    write_arrays(path, rows | facts)


def read_ranking_set(path: Path, name: str, graph: Graph, expected: str) -> RankingSet:
    with reading(path, _KIND):
        saved = read_arrays(path)
        rest = {key: saved[key] for key in ("role", "weight", "own_negatives", "missed", "has_new_nodes")}
        pairs = Pairs.from_array(saved["pairs"]).at(saved.get("time"))
        held_out = RankingSet(name, graph, pairs, **rest, by_source=saved.get("by_source", False))
        require_digest(path, held_out.digest, expected)
    return held_out


# The calibration.

_CALIBRATION = ("links", "others", "others_weight", "open_pairs", "open_weight", "num_known", "num_tested")


def calibration_digest(calibration: Calibration) -> str:
    return digest(*_calibration_values(calibration))


def write_calibration(path: Path, calibration: Calibration) -> None:
    arrays = dict(zip(_CALIBRATION, _calibration_values(calibration), strict=True))
    write_arrays(path, arrays | {"digest": calibration_digest(calibration)})


def read_calibration(path: Path, expected: str | None = None) -> Calibration:
    with reading(path, _KIND):
        saved = read_arrays(path)
        calibration = Calibration(*(saved[name] for name in _CALIBRATION))
        require_digest(path, calibration_digest(calibration), expected or saved["digest"])
    return calibration


def _calibration_values(each: Calibration) -> tuple[Any, ...]:
    return (
        each.links,
        each.others,
        each.others_weight,
        each.open_pairs,
        each.open_weight,
        each.num_known,
        each.num_tested,
    )


# Arrays that belong to the experts together.


def arrays_digest(arrays: Mapping[str, np.ndarray]) -> str:
    return digest(sorted(arrays), *(arrays[name] for name in sorted(arrays)))


def write_signed_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    write_arrays(path, {**arrays, "digest": arrays_digest(arrays)})


def read_signed_arrays(path: Path, expected: str | None = None) -> dict[str, np.ndarray]:
    with reading(path, _KIND):
        arrays = read_arrays(path)
        claimed = arrays.pop("digest")
        require_digest(path, arrays_digest(arrays), expected or claimed)
    return arrays


def arrays_of(negatives: CachedSet) -> dict[str, np.ndarray]:
    inputs = {"logits": negatives.inputs.logits.numpy(), "heuristics": negatives.inputs.heuristics.numpy()}
    return inputs | {"pairs": negatives.ranking_set.pairs.array(), "weight": negatives.ranking_set.weight}


def negatives_from(arrays: Mapping[str, np.ndarray], name: str, graph: Graph) -> CachedSet:
    pairs = Pairs.from_array(arrays["pairs"])
    held_out = RankingSet(name, graph, pairs, np.full(len(pairs), Role.POOL, np.int8), arrays["weight"])
    return CachedSet(held_out, GateInputs.of(graph, pairs, list(arrays["logits"].T), arrays["heuristics"]))


# Models.


def model_file(model: PairScorer, options: Options | None, key: str | None) -> dict[str, Any]:
    """What a file of weights holds, with its `digest`. The cache key tells apart models without weights."""
    state = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
    saved = {"recipe": key, "options": options, "blueprint": model.blueprint, "state": state}
    return saved | {"digest": _digest_of(saved)}


def write_model(path: Path, saved: dict[str, Any]) -> None:
    with writing(path) as file:
        torch.save(saved, file)


def read_model(path: Path, expected: str | None = None) -> dict[str, Any]:
    with reading(path, "a model's weights"):
        saved = torch.load(path, map_location="cpu", weights_only=True)
        require_digest(path, _digest_of(saved), expected or saved["digest"])
    return saved


def rebuilt(model_class: Callable[..., Model], saved: Mapping[str, Any], origin: Path) -> Model:
    """Ready to score."""
    with reading(origin, "a model's weights"), torch.random.fork_rng(devices=[]):
        model = model_class(**saved["options"])
        try:
            model.construct(saved["blueprint"])
        except LinkMoeError as error:
            raise LinkMoeError(f"{origin}: {error}") from error
        model.load_state_dict(saved["state"])
    return model.eval()


def _digest_of(saved: dict[str, Any]) -> str:
    state: dict[str, torch.Tensor] = saved["state"]
    layout = {name: [str(tensor.dtype), *tensor.shape] for name, tensor in state.items()}
    contents = (state[name].cpu().contiguous().flatten().view(torch.uint8).numpy() for name in sorted(state))
    return digest(saved["recipe"], saved["options"], saved["blueprint"], layout, *contents)


def write_curves(path: Path, curves: pd.DataFrame) -> None:
    with writing(path) as file:
        file.write(curves.to_csv(index=False).encode())


def read_curves(path: Path) -> pd.DataFrame:
    with reading(path, "CSV"):
        return pd.read_csv(path, engine="pyarrow")


# Caches of logits and heuristics: float64 rows as `.npy`, and then their key as JSON, so that one rename commits both.


class StaleCacheError(LinkMoeError):
    """The file is sound, but was made for something else."""


def read_cache(path: Path, ranking_set: RankingSet, model: str) -> np.ndarray:
    """Mapped into memory, except on Windows. Writing to the array never reaches the file."""
    with reading(path, "a cache"), path.open("rb") as file:
        if CAN_MAP:
            values: Any = np.lib.format.open_memmap(path, "c")
            file.seek(values.offset + values.nbytes)
        else:
            values = np.lib.format.read_array(file)
        saved = json.load(file)
        for part, expected in _key(ranking_set, model).items():
            if saved[part] != expected:
                raise StaleCacheError(f"{path}: the cache was made for {_MISMATCHES[part]}")
        if values.dtype != np.float64 or saved["contents"] != hashlib.sha256(values.data).hexdigest():
            raise LinkMoeError(f"{path}: the cache is damaged; its digest has changed")
    return np.asarray(values)


def cached(path: Path, ranking_set: RankingSet, model: str, compute: Compute) -> np.ndarray:
    """The values in `path` if they are the right ones; else `compute(rows)` fills the file, some rows at a time."""
    if path.exists():
        try:
            return read_cache(path, ranking_set, model)
        except StaleCacheError:
            pass
        except LinkMoeError as error:
            log.warning("%s; computing it again", error)
    contents = hashlib.sha256()
    # Through the file and not a map: on a full disk, writing to a map kills the process.
    with writing(path) as file:
        for rows in portions(chunks_of(ranking_set)):
            chunk = np.ascontiguousarray(compute(rows), np.float64)
            if not rows.start:
                header = np.lib.format.header_data_from_array_1_0(chunk)
                np.lib.format.write_array_header_1_0(file, header | {"shape": (len(ranking_set), *chunk.shape[1:])})
            file.write(chunk.data)
            contents.update(chunk.data)
        file.write(json.dumps(_key(ranking_set, model) | {"contents": contents.hexdigest()}).encode())
    return read_cache(path, ranking_set, model)


def chunks_of(ranking_set: RankingSet) -> list[slice]:
    return [slice(start, start + ROWS_PER_CHUNK) for start in range(0, max(len(ranking_set), 1), ROWS_PER_CHUNK)]


def _key(ranking_set: RankingSet, model: str) -> dict[str, str]:
    return {"graph": ranking_set.graph.digest, "pairs": ranking_set.pairs.digest, "model": model}
