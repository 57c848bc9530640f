"""Several fingerprints side by side: their Ward tree, and the heat map."""

import warnings
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import dendrogram, linkage

from link_moe.analysis.fingerprints.perturbations import FEATURES, ORIGINAL, PERTURBATIONS
from link_moe.analysis.names import shown
from link_moe.files import writing

# Names stay text: never mathematics, TeX or outlines.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "link-moe",
}
_LEAST_COLOUR_RANGE, _LONGEST_NAME = 0.1, 60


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
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(), writing(path) as file:
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the viewer's fonts draw the text
        _heat_map(effects).savefig(file, format="svg", bbox_inches="tight", metadata={"Date": None})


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
