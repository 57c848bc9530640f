"""Writing a split as a split folder, under the original ids."""

import filecmp
import logging
import re
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from scipy import sparse

from link_moe.data.folder_files import DESCRIPTION, SIDES, Description, by_place
from link_moe.data.nodes import NodeIds
from link_moe.data.pair_set import Role
from link_moe.data.split import Split
from link_moe.data.triples import NAMES
from link_moe.errors import LinkMoeError, counted
from link_moe.files import PARTIAL_SUFFIX, write_json
from link_moe.graph import Graph, Pairs

log = logging.getLogger(__name__)

_NEEDS_QUOTES = re.compile(r'^[#%\s\ufeff]|\s$|["\t\r\n]')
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
    if missed := "test" in split.sets and split.sets["test"].missed:
        log.warning(
            "%s: lacks %s that cannot be scored, so its figures will be higher", folder, counted(missed, "test link")
        )


def _write_files(split: Split, folder: Path) -> None:
    nodes, graph, whole = split.nodes, split.graph, split.serving_graph
    quoted = np.array([_quoted(name) for name in nodes.ids], dtype=object)

    def write_links(name: str, pairs: Pairs, *more: np.ndarray) -> None:
        _write_columns(folder / name, *(quoted[end] for end in pairs.ends()), *more)

    if graph.num_relations:
        _write_triples(split, quoted, folder)
        return
    description = Description(graph.directed, nodes.side is not None, split.negatives, nodes.digest)
    write_json(folder / DESCRIPTION, asdict(description))
    sides = [] if nodes.side is None else [np.array(SIDES)[nodes.side.astype(int)]]
    _write_columns(folder / "nodes.txt", quoted, *sides)
    write_links("train_pos.txt", graph.links)
    known = graph
    for name in [name for name in ("valid", "test") if name in split.sets]:
        held_out = split.sets[name]
        positives, negatives, pool = map(held_out.part, Role)
        known = known.plus(positives)
        if held_out.own_negatives:
            own = negatives.array().reshape(len(positives), -1, 2)
            _write_ids(folder / f"heart_{name}_samples.npy", nodes, own)
            negatives = _non_links(pool, whole)[: len(positives)]  # the layout needs shared ones too
        write_links(f"{name}_pos.txt", positives)
        write_links(f"{name}_neg.txt", negatives)
        if name == "test":
            _write_ids(folder / "test_pool.npy", nodes, pool.array())
    if whole.link_times is not None:
        times = [np.format_float_positional(time, trim="-") for time in whole.link_times]
        write_links("times.txt", whole.links, np.array(times, dtype=object))
        write_links("left_out.txt", _non_links(split.known.links, known))
    if graph.features is not None:
        numbered = nodes.digest == NodeIds.numbered(len(nodes)).digest
        file = "features.npz" if numbered else by_place("features.npz")
        sparse.save_npz(folder / file, sparse.csr_array(graph.features.matrix))


def _write_triples(split: Split, quoted: np.ndarray, folder: Path) -> None:
    nodes, valid = split.nodes, split.sets["valid"].part(Role.POSITIVE)
    relations = np.array([_quoted(name) for name in nodes.relations], dtype=object)
    seen, parts = split.graph.plus(valid), {"train": split.graph.links, "valid": valid}
    if "test" in split.sets:
        parts["test"] = _non_links(split.known.links, seen)  # a large graph's test set is only a sample of these
    for name, links in parts.items():
        head, tail, relation = links.array().T
        _write_columns(folder / f"{name}.txt", quoted[head], relations[relation], quoted[tail])
    named = seen.links.array()
    if len(np.unique(named[:, :2])) < len(nodes) or len(np.unique(named[:, 2])) < len(relations):
        write_json(folder / NAMES, {"entities": nodes.ids.tolist(), "relations": nodes.relations.tolist()})


def _non_links(pairs: Pairs, graph: Graph) -> Pairs:
    return pairs[torch.from_numpy(~graph.contains(pairs))]


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"' if _NEEDS_QUOTES.search(name) else name


def _write_columns(path: Path, *columns: np.ndarray) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines("\t".join(cells) + "\n" for cells in zip(*columns, strict=True))


def _write_ids(path: Path, nodes: NodeIds, indices: np.ndarray) -> None:
    if all(map(_PLAIN_NUMBER.fullmatch, nodes.ids)):
        np.save(path, nodes.ids.astype(np.int64)[indices])
    elif 4 * max(map(len, nodes.ids)) * max(indices.size, len(nodes)) <= _MOST_TEXT_BYTES:
        np.save(path, nodes.ids.astype(str)[indices])
    else:
        np.save(path.with_name(by_place(path.name)), indices)
