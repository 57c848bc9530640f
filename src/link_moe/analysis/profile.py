"""`link-moe profile`: the fingerprint of each dataset in a table, in plain words and as a heat map."""

import logging
import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import dendrogram, linkage

from link_moe.analysis.charts import shown, styled
from link_moe.analysis.fingerprints import checked_seeds, checked_split, measure
from link_moe.analysis.perturbations import FEATURES, ORIGINAL, PERTURBATIONS
from link_moe.files import writing
from link_moe.io.output import as_delimited
from link_moe.progress import Progress
from link_moe.tasks.split import Split

log = logging.getLogger(__name__)

_CHANCE, _LEAST_AUROC = 0.5, 0.6
_LEAST_NOISE = 0.002
_LITTLE, _MUCH = 0.05, 0.4  # shares of the lead over chance
_LEAST_COLOUR_RANGE, _LONGEST_NAME = 0.1, 60
_KEY = "An effect is log2 of the AUROC over the original's. ± is the standard deviation over the seeds.\n"


def as_text(name: str, fingerprint: pd.DataFrame) -> str:
    rows = [("", "", "test AUROC", "effect")]
    for row in fingerprint.itertuples():
        cells = _with_spread(row.auroc, row.auroc_sd, ".3f"), _with_spread(row.effect, row.effect_sd, "+.3f")
        if pd.isna(row.auroc):
            cells = "not applicable", ""
        elif row.perturbation == ORIGINAL:
            cells = cells[0], ""
        rows.append((row.perturbation, PERTURBATIONS[row.perturbation].meaning, *cells))
    table = [f"{label:<12}{meaning:<34}{auroc:<16}{effect}".rstrip() for label, meaning, auroc, effect in rows]
    return "\n".join([name, *table, "", textwrap.fill(reading(fingerprint), 100), ""])


def reading(fingerprint: pd.DataFrame) -> str:
    rows = fingerprint.set_index("perturbation")
    if rows.auroc[ORIGINAL] < _LEAST_AUROC:
        return "The probe is little better than chance on the original graph, so the effects say little."
    has_features = pd.notna(rows.auroc["NoNodeFtrs"])
    sentences = [
        _dependence(rows, "NoNodeFtrs", "the node features") if has_features else "The graph has no node features.",
        _dependence(rows, "NoEdges", "the other links"),
    ]
    if _matters(rows, "NoEdges") and _share_lost(rows, "NoEdges") > _LITTLE:
        if hops := next((hops for hops in (1, 2, 3) if _share_lost(rows, f"Frag-k{hops}") <= _LITTLE), None):
            sentences.append(f"The links within {hops}-hop fragments are nearly enough.")
        elif _matters(rows, "Frag-k3"):
            sentences.append("Even cutting the graph into 3-hop fragments costs accuracy.")
    if has_features and max(_share_lost(rows, "NoNodeFtrs"), _share_lost(rows, "NoEdges")) <= _LITTLE:
        sentences.append("Features and links tell much the same, so either can stand in for the other.")
    if landed := round(rows.landed["RandRewire"]):
        sentences.append(f"Rewiring put a link on {landed:,} of the held-out pairs by chance.")
    if pd.isna(rows.auroc_sd[ORIGINAL]):
        sentences.append("One seed cannot show how much of this is noise.")
    return " ".join(sentences)


def _matters(rows: pd.DataFrame, perturbation: str) -> bool:
    """Whether it costs more than the seeds vary."""
    noise = max([_LEAST_NOISE, *rows.auroc_sd[[ORIGINAL, perturbation]].dropna()])
    return bool(rows.auroc[ORIGINAL] - rows.auroc[perturbation] > noise)


def _share_lost(rows: pd.DataFrame, perturbation: str) -> float:
    return float((rows.auroc[ORIGINAL] - rows.auroc[perturbation]) / (rows.auroc[ORIGINAL] - _CHANCE))


def _dependence(rows: pd.DataFrame, perturbation: str, what: str) -> str:
    if not _matters(rows, perturbation):
        return f"The task does not measurably depend on {what}."
    (original, without), lost = rows.auroc[[ORIGINAL, perturbation]], _share_lost(rows, perturbation)
    degree = "heavily" if lost > _MUCH else "clearly" if lost > _LITTLE else "a little"
    return f"The task depends {degree} on {what}: without them AUROC falls from {original:.3f} to {without:.3f}."


def _with_spread(mean: float, spread: float, form: str) -> str:
    return f"{mean:{form}}" + ("" if pd.isna(spread) else f" ± {spread:.3f}")


def effects_of(fingerprints: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """A row for each dataset, and a column for each perturbation."""
    columns = {name: table.set_index("perturbation").effect for name, table in fingerprints.items()}
    return pd.DataFrame(columns).drop(ORIGINAL).T


def ward_tree(effects: pd.DataFrame) -> np.ndarray:
    """SciPy's linkage matrix. A perturbation that one dataset lacks is left out for all."""
    return linkage(effects.dropna(axis=1).to_numpy(), "ward")


def merges(effects: pd.DataFrame) -> str:
    groups, lines = list(effects.index), ["Clusters by Ward linkage, the most alike first"]
    for first, second, distance, _ in ward_tree(effects):
        groups.append(f"({groups[int(first)]}, {groups[int(second)]})")
        lines.append(f"{distance:.3f}  {groups[-1]}")
    if effects.isna().any(axis=None):
        lines.append("Not every dataset has features, so only the structural perturbations count.")
    return "\n".join([*lines, ""])


def write_heat_map(path: Path, effects: pd.DataFrame) -> None:
    with styled(), writing(path) as file:
        _heat_map(effects).savefig(file, format="svg", bbox_inches="tight", transparent=False, metadata={"Date": None})


def _heat_map(effects: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(10, max(0.45 * len(effects), 0.6)))
    cells = figure.add_axes((0, 0, 0.8, 1))
    if len(effects) > 1:
        tree = figure.add_axes((0.81, 0, 0.14, 1), frameon=False, xlabel="Ward distance")
        style = {"orientation": "right", "no_labels": True, "link_color_func": lambda _: "dimgrey"}
        effects = effects.iloc[dendrogram(ward_tree(effects), ax=tree, **style)["leaves"]]
        tree.invert_yaxis()
    limit = max(effects.abs().max(axis=None), _LEAST_COLOUR_RANGE)
    cells.pcolormesh(effects, cmap="RdBu", vmin=-limit, vmax=limit, edgecolors="white")
    cells.invert_yaxis()
    for (row, column), effect in np.ndenumerate(effects.to_numpy()):
        text = "n/a" if np.isnan(effect) else f"{effect:z.2f}"
        colour = "white" if abs(effect) > 0.6 * limit else "black"
        cells.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour)
    cells.axvline(sum(each.kind == FEATURES for each in PERTURBATIONS.values()), color="black")
    cells.set_xticks(np.arange(effects.shape[1]) + 0.5, effects.columns, rotation=35, ha="right")
    cells.set_yticks(np.arange(len(effects)) + 0.5, [shown(name, _LONGEST_NAME) for name in effects.index])
    cells.set_title("log2 of test AUROC over the original's, with features (left) or structure (right) perturbed")
    return figure


def run_profile(datasets: Mapping[str, Callable[[int], Split]], seeds: list[int], out: Path, progress: Progress) -> str:
    """Returns the text to print. `datasets` gives, by name, the split of a seed."""
    seeds = checked_seeds(seeds)
    # Read first, so that a fault in the last dataset does not wait for the training on the others.
    first = {name: checked_split(read(seeds[0])) for name, read in datasets.items()}
    found = {}
    for name, read in datasets.items():
        log.info("%s", name)
        splits = ((seed, first.pop(name) if name in first else read(seed)) for seed in seeds)
        found[name] = measure(splits, progress, out / "cache")
    table = pd.concat(found, names=["dataset"]).reset_index("dataset")
    with writing(out / "fingerprints.csv") as file:
        file.write(as_delimited(table, na_rep="n/a"))
    effects = effects_of(found)
    write_heat_map(out / "fingerprints.svg", effects)
    log.info("saved in %s\n", out)
    parts = [as_text(name, each) for name, each in found.items()]
    return "\n".join([*parts, _KEY, *([merges(effects)] if len(found) > 1 else [])])
