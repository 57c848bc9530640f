"""Tables of figures, on standard output."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from link_moe.errors import LinkMoeError
from link_moe.heuristics.scores import HEURISTICS
from link_moe.metrics import HITS_AT
from link_moe.mixture.list_figures import PER_NODE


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
    protocol, optimistic = manifest["protocol"], manifest["evaluation"]["valid"]["optimistic"]
    lead, columns = "expected_mrr", [("valid", "expected_mrr")]
    if all(protocol["metric"] in figures["mixture"] for figures in metrics.values()):
        lead = protocol["metric"]
        titles, columns = {lead: titles.get(lead, lead.capitalize())} | titles, [(last, lead), ("valid", lead)]
    columns = list(dict.fromkeys([*columns, *((last, name) for name in titles)]))
    models = sorted(
        metrics["valid"], key=lambda model: (model != "mixture", model in HEURISTICS, -metrics[last][model][lead])
    )
    rows = [
        ["", *(part + "*" * (part == "valid" and optimistic) for part, _ in columns)],
        ["model", *(titles[name] for _, name in columns)],
    ]
    rows += [[model, *(f"{100 * metrics[part][model][name]:.2f}" for part, name in columns)] for model in models]
    print(f"{manifest['data']}, in percent")
    print_table(rows, numbers=range(1, len(columns) + 1))
    print()
    if optimistic:
        print("* Optimistic: the validation links chose the experts' epochs.")
    if optimistic and last == "test" and lead == "expected_mrr":
        print("  It can still be the lower figure, since its random non-links include test links.")
    print(f"Protocol: {protocol['label']}.")
    for part, counts in manifest["evaluation"].items():
        negatives = f"{counts['negatives']:,} fixed negatives"
        if counts["negatives_per_link"]:
            negatives = f"{counts['negatives_per_link']:,} negatives each, {counts['drawn']}"
        repeats = f" ({counts['repeats']:,} linked already)" if counts["repeats"] else ""
        print(
            f"{part}: {counts['links']:,} links{repeats} against {negatives}; "
            f"exp. MRR against {counts['pool']:,} random non-links"
        )
    if "lists" in manifest["evaluation"][last]:
        _print_lists(manifest["evaluation"][last], {model: metrics[last][model] for model in models})


def _print_lists(counts: dict[str, Any], figures: dict[str, dict[str, float]]) -> None:
    links, lists = counts["links"], counts["lists"]
    lengths = dict.fromkeys([min(100, links), links])
    columns = [(f"top {length:,}", name, f"{name}@{length}") for length in lengths for name in ("precision", "recall")]
    columns += [(f"{PER_NODE} a node", name, f"node_{name}@{PER_NODE}") for name in ("precision", "recall")]
    rows = [["", *(title for title, _, _ in columns)], ["model", *(name for _, name, _ in columns)]]
    rows += [[model, *(f"{100 * found[key]:.2f}" for _, _, key in columns)] for model, found in figures.items()]
    print("\nRecommended lists, against the test links alone, in percent")
    print_table(rows, numbers=range(1, len(columns) + 1))
    if lists["candidates"] < lists["possible"] or lists["coverage"] < 1:
        print(
            f"\nEach model ranked {lists['candidates']:,} candidates of {lists['possible']:,} possible pairs. "
            f"They cover {lists['coverage']:.1%} of the test links."
        )


def spare_inputs(out: str | None, *inputs: str | None) -> None:
    if out is not None and any(Path(out).resolve() == Path(given).resolve() for given in inputs if given):
        raise LinkMoeError(f"{out}: the output would replace a file that is read; choose another --out")


def spare_run(out: str | None, run: str) -> None:
    if (
        out is not None
        and Path(out).suffix in (".json", ".npy", ".npz", ".pt", ".lock")
        and Path(out).resolve().is_relative_to(Path(run).resolve())
    ):
        raise LinkMoeError(f"{out}: the output could replace a file of the run; choose another --out")
