"""Tables of metrics, on standard output."""

import sys
from typing import TYPE_CHECKING, Any

import pandas as pd

from link_moe.cli.terminal import print_table, printable
from link_moe.errors import counted
from link_moe.io.output import write_table
from link_moe.serving.cold_start import COLD_RECALL
from link_moe.serving.list_metrics import ROWS_PER_NODE, USER_METRICS
from link_moe.serving.lists import ROWS_PER_USER
from link_moe.tasks.choice import TASKS
from link_moe.tasks.metrics import HITS_AMONG_50, HITS_AT, NON_LINK_AUROC

if TYPE_CHECKING:
    from link_moe.run.schema import Lists, Manifest


def print_links(table: pd.DataFrame, out: str | None) -> None:
    """Without `out`, a terminal gets a table to read, and a pipe gets CSV."""
    if out is not None or not sys.stdout.isatty():
        return write_table(table, out)
    shown = table.drop(columns=["experts", "path_through", "num_shared_neighbours"], errors="ignore")
    shown = shown[sorted(shown, key=lambda name: name != "rank")]
    rows = zip(*([name, *(_readable(name, cell) for cell in column)] for name, column in shown.items()), strict=True)
    return print_table(list(rows))


def _readable(column: str, cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:.1%}" if column == "probability" else f"{cell:.2f}"
    return "" if cell is pd.NA else printable(str(cell))


def print_evaluation(table: pd.DataFrame) -> None:
    names, counts = list(table.columns[::3]), table.attrs["counts"]
    ordered = table.iloc[[0, *(1 + (-table.iloc[1:, 0].to_numpy()).argsort(kind="stable"))]] * 100
    cells = ["{:.1f} ({:.1f} to {:.1f})".format(*each) for each in ordered.to_numpy().reshape(-1, 3)]
    print(f"Against {counted(counts['new'], 'new link')}, in percent, with 95% intervals")
    print_table(
        [["model", *names], *([model, *cells[4 * row : 4 * row + 4]] for row, model in enumerate(ordered.index))],
        numbers=True,
    )
    print(
        f"\nLeft out: {counts['already_known']:,} known already, "
        f"{counts['unknown_nodes']:,} with a node that the run lacks"
        + f", {counts['impossible']:,} that cannot be links" * bool(counts["impossible"])
        + f". The candidates hold {counts['among_candidates']:,} of the new links."
    )


def print_comparison(manifest: "Manifest", metrics: dict[str, Any]) -> None:
    """The mixture beside each expert and each heuristic, whether it wins or not."""
    last = "test" if "test" in metrics else "valid"
    hits = max(k for k in HITS_AT if f"hits@{k}" in metrics[last]["mixture"])
    titles = {"expected_mrr": "exp. MRR", "mrr": "MRR", f"hits@{hits}": f"Hits@{hits}", "auroc": "AUROC", "ap": "AP"}
    protocol, optimistic = manifest.protocol, manifest.evaluation["valid"].optimistic
    lead, columns = "expected_mrr", [("valid", "expected_mrr")]
    if HITS_AMONG_50 in metrics[last]["mixture"]:
        lead, columns = "mrr", [("valid", "mrr")]
        titles = {"mrr": "MRR"} | {f"hits@{k}": f"Hits@{k}" for k in (1, 3, 10) if k <= hits}
        titles[HITS_AMONG_50] = "Hits@10 of 50"
        if not TASKS[manifest.task].is_plain:
            del titles[HITS_AMONG_50]
        lrgb = {"lrgb_raw_mrr": "LRGB raw", "lrgb_filtered_mrr": "LRGB filtered"}
        titles |= {name: title for name, title in lrgb.items() if name in metrics[last]["mixture"]}
    elif protocol.metric and all(protocol.metric in part["mixture"] for part in metrics.values()):
        lead = protocol.metric
        titles, columns = {lead: titles.get(lead, lead.capitalize())} | titles, [(last, lead), ("valid", lead)]
    rare = {NON_LINK_AUROC: "vs non-links", COLD_RECALL: "new nodes"}
    titles |= {name: title for name, title in rare.items() if name in metrics[last]["mixture"]}
    columns = list(dict.fromkeys([*columns, *((last, name) for name in titles)]))
    heuristics, values = TASKS[manifest.task].heuristics.reported, metrics[last]
    models = sorted(values, key=lambda model: (model != "mixture", model in heuristics, -values[model][lead]))
    rows = [
        ["", *(part + "*" * (part == "valid" and optimistic) for part, _ in columns)],
        ["model", *(titles[name] for _, name in columns)],
    ]
    for model in dict.fromkeys([*models, *metrics["valid"]]):  # some cannot score a new graph
        found = (metrics[part].get(model, {}).get(name) for part, name in columns)
        rows.append([model, *("-" if value is None else f"{100 * value:.2f}" for value in found)])
    print(f"{manifest.data}, in percent")
    print_table(rows, numbers=True)
    print()
    if optimistic:
        print("* Optimistic: the validation links chose the experts' epochs.")
    if optimistic and last == "test" and protocol.metric is None and not manifest.evaluation[last].new_graph:
        print("  It can still be the lower value, since its non-links include test links.")
    print(f"Protocol: {protocol.label}.")
    for part, counts in manifest.evaluation.items():
        if counts.entities:
            print(f"{part}: {TASKS[manifest.task].ranked(counts.links, counts.entities)}")
            continue
        negatives = f"{counts.negatives:,} fixed negatives"
        if counts.negatives_per_link:
            negatives = f"{counts.negatives_per_link:,} negatives each, {counts.drawn}"
        repeats = f" ({counts.repeats:,} linked already)" if counts.repeats else ""
        print(
            f"{part}: {counts.links:,} links{repeats} against {negatives}; "
            f"exp. MRR against {counts.pool:,} random non-links"
        )
    if count := manifest.evaluation[last].non_links:
        print(f"vs non-links: the AUROC of the {last} links against {count:,} held-out known non-links")
    if count := manifest.evaluation[last].cold_nodes:
        print(f"new nodes: Recall@{ROWS_PER_USER} of the test links of {count:,} nodes with their other links hidden")
    if lists := manifest.evaluation[last].lists:
        _print_lists(
            lists.longest or manifest.evaluation[last].links, lists, {model: metrics[last][model] for model in models}
        )


def _print_lists(links: int, lists: "Lists", metrics: dict[str, dict[str, float]]) -> None:
    # A sample of the nodes gives no metric for a short list.
    lengths = dict.fromkeys([next(k for k in (100, 1000, links) if f"precision@{k}" in metrics["mixture"]), links])
    columns = [(f"top {length:,}", name, f"{name}@{length}") for length in lengths for name in ("precision", "recall")]
    columns += [(f"{ROWS_PER_NODE} a node", name, f"node_{name}@{ROWS_PER_NODE}") for name in ("precision", "recall")]
    if USER_METRICS[0] in metrics["mixture"]:
        title, (recall, ndcg) = f"{ROWS_PER_USER} a user", USER_METRICS
        columns[-2:] = [(title, "recall", recall), (title, "NDCG", ndcg)]
    rows = [["", *(title for title, _, _ in columns)], ["model", *(name for _, name, _ in columns)]]
    rows += [[model, *(f"{100 * found[key]:.2f}" for _, _, key in columns)] for model, found in metrics.items()]
    print("\nRecommended lists, against the test links alone, in percent")
    print_table(rows, numbers=True)
    if lists.candidates < lists.possible or lists.coverage < 1:
        print(
            f"\nThere are {lists.candidates:,} candidates among {lists.possible:,} possible pairs. "
            f"They cover {lists.coverage:.1%} of the test links"
            + ("." if lists.top_coverage is None else f", and {lists.top_coverage:.1%} of those that score at the top.")
        )
    if lists.sampled_nodes:
        print(
            f"These are estimates, from the {lists.sampled_candidates:,} candidates "
            f"of {lists.sampled_nodes:,} random nodes."
        )
