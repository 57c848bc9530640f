"""A fingerprint as a table to print, and what it says in plain words."""

import textwrap

import pandas as pd

from link_moe.analysis.fingerprints.perturbations import ORIGINAL, PERTURBATIONS

_CHANCE, _LEAST_AUROC = 0.5, 0.6
_LEAST_NOISE = 0.002
_LITTLE, _MUCH = 0.05, 0.4  # shares of the lead over chance


def as_text(name: str, fingerprint: pd.DataFrame) -> str:
    rows = [("", "", "test AUROC", "effect")]
    for row in fingerprint.itertuples():
        figures = _with_spread(row.auroc, row.auroc_sd, ".3f"), _with_spread(row.effect, row.effect_sd, "+.3f")
        if pd.isna(row.auroc):
            figures = "not applicable", ""
        elif row.perturbation == ORIGINAL:
            figures = figures[0], ""
        rows.append((row.perturbation, PERTURBATIONS[row.perturbation].meaning, *figures))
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
