"""Tables and CSV, on standard output or in a file."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from link_moe.errors import LinkMoeError
from link_moe.files import writing
from link_moe.heuristics.scores import HEURISTICS
from link_moe.metrics import HITS_AT


def print_table(rows: Sequence[Sequence[str]], numbers: Iterable[int] = ()) -> None:
    """Plain columns that are never cut to the terminal's width. Those in `numbers` are set to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = [">" if column in numbers else "<" for column in range(len(widths))]
    for row in rows:
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)).rstrip())


def print_comparison(manifest: dict[str, Any], metrics: dict[str, Any]) -> None:
    """The mixture beside each expert and each heuristic, whether it wins or not."""
    last = "test" if "test" in metrics else "valid"
    hits = max(k for k in HITS_AT if f"hits@{k}" in metrics[last]["mixture"])
    titles = {
        "expected_mrr": "exp. MRR",
        "mrr": "MRR",
        f"hits@{hits}": f"Hits@{hits}",
        "auroc": "AUROC",
        "ap": "AP",
    }
    columns = list(dict.fromkeys([("valid", "expected_mrr"), *((last, name) for name in titles)]))
    models = sorted(
        metrics["valid"],
        key=lambda model: (model != "mixture", model in HEURISTICS, -metrics[last][model]["expected_mrr"]),
    )
    rows = [
        ["", *(part + "*" * (part == "valid") for part, _ in columns)],
        ["model", *(titles[name] for _, name in columns)],
    ]
    rows += [[model, *(f"{100 * metrics[part][model][name]:.2f}" for part, name in columns)] for model in models]
    print(f"{manifest['data']}, in percent")
    print_table(rows, numbers=range(1, len(columns) + 1))
    print("\n* Optimistic: the validation links chose the experts' epochs.")
    for part, counts in manifest["evaluation"].items():
        print(
            f"{part}: {counts['links']:,} links against {counts['negatives']:,} fixed negatives; "
            f"exp. MRR against {counts['pool']:,} random non-links"
        )


def spare_inputs(out: str | None, *inputs: str | None) -> None:
    if out is not None and any(Path(out).resolve() == Path(given).resolve() for given in inputs if given):
        raise LinkMoeError(f"{out}: the scores would replace a file that is read; choose another --out")


def write_scores(scores: pd.DataFrame, out: str | None) -> None:
    text = scores.to_csv(index=False, lineterminator="\n").encode()
    if out is None:
        sys.stdout.flush()
        sys.stdout.buffer.write(text)
        sys.stdout.buffer.flush()
    else:
        with writing(Path(out)) as file:
            file.write(text)
