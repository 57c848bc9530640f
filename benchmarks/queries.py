"""Measure the query engines beside traversal and popularity, on the answers that need a missing link.

    python benchmarks/queries.py RUN [--graph FOLDER] [--experts mixture,nodepiece] [--train STEPS]

Prints a Markdown table of MRR, and fails unless every engine beats both baselines with and without `not`.
Training happens in a copy of the run.
"""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from link_moe.progress import logged_progress
from link_moe.queries.runs import QueriedRun
from link_moe.queries.syntax import BEAM, PER_SHAPE, Engine

BASELINES = ["traversal", "popularity"]


def measured(run: QueriedRun, given: argparse.Namespace) -> pd.DataFrame:
    """Every method meets the same queries."""

    def figures(engines: dict[str, Engine]) -> pd.DataFrame:
        start = time.process_time()
        table = run.metrics(engines, given.part, given.per_shape, logged_progress)
        print(f"{'; '.join(engines)}: {time.process_time() - start:.0f} CPU s", file=sys.stderr)
        return table

    experts = {f"beam, {name}": None if name == "mixture" else name for name in given.experts.split(",")}
    beams = {label: Engine("beam", expert, given.beam) for label, expert in experts.items()}
    tables = [figures(beams | {"fuzzy": Engine("fuzzy")})]
    if given.train:
        run.train(given.train, logged_progress)
        tables.append(figures({f"fuzzy, {given.train} steps": Engine("fuzzy")}))
    return pd.concat(tables).drop_duplicates(["shape", "method"])


def report(table: pd.DataFrame) -> bool:
    engines, shapes = [name for name in table.method.unique() if name not in BASELINES], table["shape"].unique()
    mrr = table.pivot(index="method", columns="shape", values="mrr").loc[[*BASELINES, *engines], shapes]
    rows = [["", *shapes], ["---"] * (len(shapes) + 1), ["queries", *table.drop_duplicates("shape").queries]]
    rows += [[method, *(f"{100 * figure:.1f}" for figure in figures)] for method, figures in mrr.iterrows()]
    print(*(f"| {' | '.join(map(str, row))} |" for row in rows), sep="\n")
    means = mrr.filter(["positive", "negated"])
    return bool((means.loc[engines] > means.loc[BASELINES].max()).all(axis=None))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--graph", help="A folder of triples with new entities.")
    parser.add_argument("--experts", default="mixture", help="What the beam searches over.")
    parser.add_argument("--beam", type=int, default=BEAM)
    parser.add_argument("--train", type=int, default=100, help="Steps for the fuzzy engine, or 0.")
    parser.add_argument("--part", choices=["test", "valid"], default="test")
    parser.add_argument("--per-shape", type=int, default=PER_SHAPE)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        unused = shutil.ignore_patterns("queries", "logits-*")
        copy = shutil.copytree(arguments.run, Path(scratch) / "run", ignore=unused)
        passed = report(measured(QueriedRun(copy, arguments.graph), arguments))
    sys.exit(0 if passed else "an engine does not beat both baselines")
