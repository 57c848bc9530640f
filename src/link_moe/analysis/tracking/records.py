"""What is logged of each model of a finished run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from link_moe.analysis.analyses import comparison, contributions, groups, heuristic_pairs, overlap
from link_moe.mixture.folder import Manifest, RunFolder
from link_moe.mixture.settings import GATE
from link_moe.mixture.training_logs import read_cost, read_curves

STEP = "trainer/global_step"  # as Lightning's logger names it, so that one panel also serves `fit`


@dataclass(frozen=True)
class Record:
    """One W&B run. The gate's stands for the mixture, and has the tables and the files of the model."""

    name: str
    config: dict[str, Any]
    history: list[dict[str, float]]
    summary: dict[str, float]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)


def records_of(folder: RunFolder, manifest: Manifest, more_tables: dict[str, pd.DataFrame]) -> list[Record]:
    """The experts', and last the gate's."""
    metrics, experts, added = folder.metrics(manifest), manifest["config"]["experts"], contributions(folder.path)

    def record(name: str, figures: dict[str, float], **extras: Any) -> Record:
        config = {key: manifest[key] for key in ("data", "seed", "package_version")}
        config |= {"model": name, "experts": experts, "options": manifest["config"]["options"][name]}
        for part, by_model in metrics.items():
            figures |= _prefixed(part, by_model["mixture" if name == GATE else name])
        figures |= _prefixed("cost", read_cost(folder, manifest, name) or {})
        return Record(name, config, _history(read_curves(folder, manifest, name)), figures, **extras)

    tables = {
        "comparison": comparison(folder.path),
        "overlap": overlap(folder.path).reset_index(),
        "heuristic_pairs": heuristic_pairs(folder.path).reset_index(),
        "groups": groups(folder.path),
        "contributions": added,
    }
    shares = added.set_index("expert")[["gain", "weight"]].to_dict("index")
    found = [record(name, _prefixed("mixture", shares[name])) for name in experts]
    return [*found, record(GATE, {}, tables=tables | more_tables, files=_model_files(folder))]


def _history(curves: pd.DataFrame | None) -> list[dict[str, float]]:
    rows = [] if curves is None else curves.rename(columns={"step": STEP}).to_dict("records")
    return [{key: value for key, value in row.items() if pd.notna(value)} for row in rows]


def _prefixed(prefix: str, figures: dict[str, float]) -> dict[str, float]:
    return {f"{prefix}/{name}": value for name, value in figures.items() if pd.notna(value)}


def _model_files(folder: RunFolder) -> dict[str, Path]:
    """What `link_moe.load` reads: no cache, and nothing that the user keeps in the folder."""
    patterns = ("data/[!.]*", "experts/*/weights-*.pt", "gate/weights-*.pt", "serving/calibration-*")
    found = [folder.manifest_file, folder.metrics_file, *(file for each in patterns for file in folder.path.glob(each))]
    return {file.relative_to(folder.path).as_posix(): file for file in found}
