"""`link-moe run`, from Python."""

import operator
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from link_moe.data.sources import load_split
from link_moe.io.options import ReadOptions
from link_moe.mixture.mixture import Mixture, load
from link_moe.mixture.pipeline import run
from link_moe.mixture.plan import Plan
from link_moe.mixture.progress import logged_progress
from link_moe.nn.options import Options


def fit(
    data: Any,
    *,
    features: Any = None,
    out: str | Path | None = None,
    directed: bool | None = None,
    bipartite: bool | None = None,
    time: str | int | None = None,
    source: str | int | None = None,
    target: str | int | None = None,
    relation: str | int | None = None,
    test_graph: str | Path | None = None,
    test_features: Any = None,
    label: str | int | None = None,
    format: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    experts: str | Sequence[str] | None = None,
    preset: str = "fast",
    negatives: str = "random",
    seed: int = 0,
    options: Mapping[str, Options] | None = None,
    gate_links: str = "valid",
    checkpoints: Sequence[str | Path] = (),
    accelerator: str = "cpu",
    precision: str | None = None,
) -> Mixture:
    """Train the experts and the gate, evaluate them, and return the mixture.

    Args:
        data: A file of links, a split folder, an OGB folder, a dataset's name, a DataFrame of links, a NetworkX
            graph, a SciPy sparse matrix or a PyG `Data`.
        features: A table joined by id, or a matrix whose row i belongs to the id i; in a file or in memory.
        out: The run folder. One that holds this run, finished or not, is resumed. By default nothing is kept.
        directed: Whether a link runs from its source to its target; by default as the data say.
        bipartite: Whether sources and targets are two kinds of node, each with its own ids; likewise.
        time: The column of times, by name or by number from 1. The oldest links then train, and later ones test.
        source: The column of sources, likewise, if it has no usual name.
        target: The column of targets, likewise.
        relation: The column of relations, likewise, which makes the links typed.
        test_graph: A folder with a second graph, of unseen nodes, to take the test figures on.
        test_features: Of that graph's nodes, in the form of `features`.
        label: The column that says which rows are links, or `none` if all are; by default one with a usual name.
        format: The file's format, in place of the one that its suffix names.
        separator: What stands between the cells of a text file.
        header: Whether the first row names the columns.
        encoding: Of the text files.
        experts: Registry names, in place of the preset's.
        preset: `fast`, `full` or `paper`.
        negatives: What held-out links are ranked against: `random` non-links, or `heart` for HeaRT's hard ones.
        seed: Chooses the split of an edge list, and everything else that is random.
        options: Constructor arguments by expert, and for `gate`: `{"ncn": {"hidden_dim": 256}}`.
        gate_links: What the gate learns from: the `valid` links, or `train` for held-back training links.
        checkpoints: Files of experts that `link-moe fit` trained on these data. They join without retraining.
        accelerator: `cpu`, `cuda`, or `auto` for a GPU if there is one.
        precision: `32-true` or `bf16-mixed`; by default the first on a CPU and the second on a GPU.
    """
    seed, reading = operator.index(seed), ReadOptions.among(locals())
    read = partial(load_split, data, features, seed, reading, negatives, test_graph, test_features)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch if out is None else out)
        plan = Plan(experts, preset, seed, options or {}, gate_links, checkpoints, accelerator, precision)
        run(read, folder, plan, logged_progress)
        return load(folder)
