"""Writing a split as a split folder, under the original ids."""

import filecmp
import re
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from pyarrow import compute
from scipy import sparse

from link_moe.data.folder_files import DESCRIPTION, RECIPE, SIDES, Description, by_place
from link_moe.data.pair_set import Role
from link_moe.data.split import NON_LINKS, Split, held_out_links
from link_moe.data.triples import NAMES
from link_moe.errors import LinkMoeError
from link_moe.files import PARTIAL_SUFFIX, write_json
from link_moe.graph import Graph, Pairs
from link_moe.graph.nodes import NodeIds

_TEXT = pa.large_string()
_NEEDS_QUOTES = re.compile(r'^[-?]$|^[#%\s\ufeff]|\s$|["\t\r\n]')
_PLAIN_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")
_MOST_TEXT_BYTES = 2**26  # an array pads every id to the longest


def write_split_folder(split: Split, folder: Path) -> None:
    """The folder must be new or empty, or hold this very split already."""
    if split.official is not None and split.official.split == "time":
        raise LinkMoeError(
            f"{split.name}: a split folder cannot hold {split.official.name}'s protocol; use it as it is"
        )
    taken = LinkMoeError(f"{folder}: holds something other than this split; choose a new or empty folder")
    try:
        final = folder.resolve()
        present = sorted(path.name for path in final.iterdir()) if final.exists() else []
        if present and ("train.txt" if split.graph.num_relations else DESCRIPTION) not in present:
            raise taken
        final.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, f".{final.name}.", final.parent) as scratch:
            draft = Path(scratch) / "split"
            draft.mkdir()
            _write_files(split, draft)
            names = sorted(path.name for path in draft.iterdir())
            if not final.exists():
                draft.rename(final)
            elif not present:  # the folder itself stays, since a shell may stand in it
                for name in names:
                    (draft / name).rename(final / name)
            elif filecmp.cmpfiles(draft, final, names, shallow=False)[0] != present or names != present:
                raise taken
    except OSError as error:
        raise LinkMoeError(f"{folder}: cannot be written: {error.strerror or error}") from error


def _write_files(split: Split, folder: Path) -> None:
    nodes, graph, whole = split.nodes, split.graph, split.serving_graph
    quoted = _quoted(nodes.ids)

    def write_links(name: str, pairs: Pairs, *more: pa.Array) -> None:
        _write_columns(folder / name, *map(quoted.take, pairs.ends()), *more)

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
        write_links(f"{name}_pos.txt", positives)
        write_links(f"{name}_neg.txt", negatives)
        if name == "test":
            _write_ids(folder / "test_pool.npy", nodes, pool.array())
    if whole.link_times is not None:
        moments, place = np.unique(whole.link_times, return_inverse=True)
        times = pa.array([np.format_float_positional(time, trim="-") for time in moments], _TEXT)
        write_links("times.txt", whole.links, times.take(place))
        known = graph.plus(
            Pairs.concat(*(held_out_links(split.sets, part) for part in ("valid", "test") if part in split.sets))
        )
        write_links("left_out.txt", _non_links(split.known.links, known))
    if len(split.non_links):
        write_links(f"{NON_LINKS}.txt", split.non_links)
    if split.feature_recipe is not None:
        write_json(folder / RECIPE, split.feature_recipe)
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
            _write_columns(folder / f"{name}.txt", quoted.take(head), relations.take(relation), quoted.take(tail))
    named, missed = split.seen.links.array(), split.num_missed("test")
    if missed or len(np.unique(named[:, :2])) < len(nodes) or len(np.unique(named[:, 2])) < len(relations):
        names = {"entities": nodes.ids.tolist(), "relations": nodes.relations.tolist(), "missed": missed}
        write_json(folder / NAMES, names)


def _non_links(pairs: Pairs, graph: Graph) -> Pairs:
    return pairs[torch.from_numpy(~graph.contains(pairs))]


def _quoted(names: np.ndarray) -> pa.Array:
    cells = ['"' + name.replace('"', '""') + '"' if _NEEDS_QUOTES.search(name) else name for name in names.tolist()]
    return pa.array(cells, _TEXT)


def _write_columns(path: Path, *columns: pa.Array) -> None:
    """Arrow's own writer would quote every id or none."""
    lines = compute.binary_join_element_wise(*columns, pa.scalar("\t", _TEXT))
    text = compute.binary_join(pa.LargeListArray.from_arrays([0, len(lines)], lines), pa.scalar("\n", _TEXT))[0]
    with path.open("wb") as file:
        file.writelines([text.as_buffer(), b"\n" * bool(len(lines))])


def _write_ids(path: Path, nodes: NodeIds, indices: np.ndarray) -> None:
    if all(map(_PLAIN_NUMBER.fullmatch, nodes.ids)):
        np.save(path, nodes.ids.astype(np.int64)[indices])
    elif 4 * max(map(len, nodes.ids)) * max(indices.size, len(nodes)) <= _MOST_TEXT_BYTES:
        np.save(path, nodes.ids.astype(str)[indices])
    else:
        np.save(path.with_name(by_place(path.name)), indices)
