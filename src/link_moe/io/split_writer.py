"""Writing a split as a split folder, under the original ids."""

import re
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from pyarrow import compute
from scipy import sparse

from link_moe.errors import LinkMoeError
from link_moe.files import write_json, writing_folder
from link_moe.graph import Graph, Pairs
from link_moe.graph.nodes import NodeIds
from link_moe.io.split_folder import DESCRIPTION, RECIPE, SIDES, Description, by_place
from link_moe.io.triple_folder import NAMES
from link_moe.tasks.ranking import Role
from link_moe.tasks.split import LEFT_OUT, NON_LINKS, UNRANKED, Split, held_out_links

_TEXT, _ROWS_AT_ONCE = pa.large_string(), 2**17
_NEEDS_QUOTES = '^[-?]$|^[#% \ufeff]| $|["\t\r\n]'
_PLAIN_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")
_MOST_TEXT_BYTES = 2**26  # an array pads every id to the longest


def write_split_folder(split: Split, folder: Path) -> None:
    """The folder must be new or empty, or hold this very split already."""
    if split.official is not None and split.official.split == "time":
        raise LinkMoeError(
            f"{split.name}: a split folder cannot hold {split.official.name}'s protocol; use it as it is"
        )
    if not split.task.is_plain or (split.graph.num_relations and (split.graph.shape.timed or split.graph.features)):
        what = "the times or features of typed links" if split.task.is_plain else split.task.name
        raise LinkMoeError(f"{split.name}: a split folder cannot hold {what}; give the data to `run` as they are")
    mark = "train.txt" if split.graph.num_relations else DESCRIPTION
    with writing_folder(folder, "this split", mark) as draft:
        _write_files(split, draft)


def _write_files(split: Split, folder: Path) -> None:
    nodes, graph, whole = split.nodes, split.graph, split.serving_graph
    quoted = _quoted(nodes.ids)

    def write_links(name: str, pairs: Pairs, *more: pa.Array) -> None:
        _write_columns(folder / name, *(_coded(end, quoted) for end in pairs.ends()), *more)

    if graph.num_relations:
        _write_triples(split, quoted, folder)
        return
    description = Description(
        graph.directed, nodes.side is not None, split.negatives, nodes.digest, split.num_missed("test")
    )
    write_json(folder / DESCRIPTION, asdict(description))
    sides = [] if nodes.side is None else [pa.array(SIDES, _TEXT).take(nodes.side.astype(int))]
    _write_columns(folder / "nodes.txt", quoted, *sides)
    write_links("train_pos.txt", graph.links)
    for name in [name for name in ("valid", "test") if name in split.sets]:
        held_out = split.sets[name]
        positives, negatives, pool = map(held_out.part, Role)
        if held_out.own_negatives:
            own = negatives.array().reshape(len(positives), -1, 2)
            _write_ids(folder / f"heart_{name}_samples.npy", nodes, own)
            negatives = _non_links(pool, whole)[: len(positives)]  # the layout needs shared ones too
        write_links(f"{name}_pos.txt", _in_order(split, name))
        write_links(f"{name}_neg.txt", negatives)
        if name == "test":
            _write_ids(folder / "test_pool.npy", nodes, pool.array())
    if whole.link_times is not None:
        write_links("times.txt", whole.links, _spelled(whole.link_times))
    if graph.link_weights is not None:
        write_links("weights.txt", graph.links, _spelled(np.asarray(graph.link_weights, float)))
    if graph.extras.events is not None and graph.extras.event_times is not None:
        write_links("events.txt", Pairs.from_array(graph.extras.events), _spelled(graph.extras.event_times))
        if graph.extras.event_weights is not None:
            write_links(
                "event_weights.txt", Pairs.from_array(graph.extras.events), _spelled(graph.extras.event_weights)
            )
    for unscored in sorted({LEFT_OUT, NON_LINKS} & split.sets.keys()):
        write_links(f"{unscored}.txt", graph.pairs_of(np.sort(graph.keys(split.sets[unscored].pairs))))
    if split.feature_encoder is not None:
        write_json(folder / RECIPE, split.feature_encoder)
    if graph.features is not None:
        numbered = nodes.digest == NodeIds.numbered(len(nodes)).digest
        file = "features.npz" if numbered else by_place("features.npz")
        sparse.save_npz(folder / file, sparse.csr_array(graph.features.matrix))


def _write_triples(split: Split, quoted: pa.Array, folder: Path) -> None:
    nodes, graph, relations = split.nodes, split.graph, _quoted(split.nodes.relations)
    parts = {part: held_out_links(split.sets, part) for part in ("valid", "test") if part in split.sets}
    for name, links in ({"train": graph.links, NON_LINKS: split.non_links} | parts).items():
        head, tail, relation = graph.pairs_of(np.sort(graph.keys(links))).array().T
        if len(links):
            _write_columns(folder / f"{name}.txt", *map(_coded, (head, relation, tail), (quoted, relations, quoted)))
    named, missed = split.seen.links.array(), split.num_missed("test")
    if missed or len(np.unique(named[:, :2])) < len(nodes) or len(np.unique(named[:, 2])) < len(relations):
        names = {"entities": nodes.ids.tolist(), "relations": nodes.relations.tolist(), "missed": missed}
        write_json(folder / NAMES, names)


def _in_order(split: Split, part: str) -> Pairs:
    """Sorted where only some are ranked, as they were before those were drawn."""
    links = held_out_links(split.sets, part)
    return links[np.argsort(split.graph.keys(links))] if UNRANKED[part] in split.sets else links


def _non_links(pairs: Pairs, graph: Graph) -> Pairs:
    return pairs[torch.from_numpy(~graph.contains(pairs))]


def _spelled(times: np.ndarray) -> pa.Array:
    if (np.abs(times) < 2**63).all() and (times % 1 == 0).all():
        return pa.array(times.astype(np.int64))
    return pa.array([repr(time) for time in times.tolist()], _TEXT)


def _quoted(names: np.ndarray) -> pa.Array:
    cells = pd.Series(names, dtype="str")
    return pa.array(
        cells.mask(cells.str.contains(_NEEDS_QUOTES), '"' + cells.str.replace('"', '""') + '"').tolist(), _TEXT
    )


def _coded(indices: np.ndarray, cells: pa.Array) -> pa.Array:
    return pa.DictionaryArray.from_arrays(indices, cells)


def _write_columns(path: Path, *columns: pa.Array) -> None:
    """Arrow's own writer would quote every id or none."""
    tab, line_end = pa.scalar("\t", _TEXT), pa.scalar("\n", _TEXT)
    with path.open("wb") as file:
        for start in range(0, len(columns[0]), _ROWS_AT_ONCE):
            cells = (column[start : start + _ROWS_AT_ONCE].cast(_TEXT) for column in columns)
            lines = compute.binary_join_element_wise(*cells, tab)
            [text] = compute.binary_join(pa.LargeListArray.from_arrays([0, len(lines)], lines), line_end)
            file.writelines([text.as_buffer(), b"\n"])


def _write_ids(path: Path, nodes: NodeIds, indices: np.ndarray) -> None:
    if all(map(_PLAIN_NUMBER.fullmatch, nodes.ids)):
        np.save(path, nodes.ids.astype(np.int64)[indices])
    elif 4 * max(map(len, nodes.ids)) * max(indices.size, len(nodes)) <= _MOST_TEXT_BYTES:
        np.save(path, nodes.ids.astype(str)[indices])
    else:
        np.save(path.with_name(by_place(path.name)), indices)
