"""What is logged of each model of a finished run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from link_moe.analysis.agreement import overlap_table, pairs_table
from link_moe.analysis.grouping import groups_table
from link_moe.analysis.standings import comparison_table, contributions_table
from link_moe.analysis.stored_run import StoredRun
from link_moe.analysis.study import MIXTURE
from link_moe.mixture.folder import RunFolder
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


def records_of(folder: RunFolder, more_tables: dict[str, pd.DataFrame]) -> list[Record]:
    """The experts', and last the gate's. One that is left out on a new graph has no test figures, gain or weight."""
    run = StoredRun(folder.path)
    study, manifest, metrics = run.study, run.manifest, run.metrics
    experts, added = manifest["config"]["experts"], contributions_table(study, run.costs)

    def record(name: str, figures: dict[str, float], **extras: Any) -> Record:
        config = {key: manifest[key] for key in ("data", "seed", "package_version")}
        config |= {"model": name, "experts": experts, "options": manifest["config"]["options"][name]}
        for part, by_model in metrics.items():
            figures |= _prefixed(part, by_model.get(MIXTURE if name == GATE else name, {}))
        figures |= _prefixed("cost", read_cost(folder, manifest, name) or {})
        return Record(name, config, _history(read_curves(folder, manifest, name)), figures, **extras)

    tables = {
        "comparison": comparison_table(study, metrics),
        "overlap": overlap_table(study, None).reset_index(),
        "heuristic_pairs": pairs_table(study, None).reset_index(),
        "groups": groups_table(study, None),
        "contributions": added,
    }
    shares = added.set_index("expert")[["gain", "weight"]].to_dict("index")
    found = [record(name, _prefixed("mixture", shares.get(name, {}))) for name in experts]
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
