"""What is logged of each model of a run."""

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
from link_moe.mixture.progress import Outline
from link_moe.mixture.settings import GATE
from link_moe.mixture.training_logs import read_cost, read_curves
from link_moe.nn.curves import Row


@dataclass(frozen=True)
class Record:
    """A W&B run's final contents. The gate's stands for the mixture, and has the tables and the model's files."""

    name: str
    history: list[Row]
    summary: dict[str, float]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)


def outline_of(folder: RunFolder) -> Outline:
    """Of a finished run: the one that its watcher was given."""
    manifest = folder.manifest()
    data, seed, config = manifest["data"], manifest["seed"], manifest["config"]
    recipes = {name: manifest["models"][name]["recipe"] for name in config["experts"]}
    pairs = manifest["digests"]["pairs"]
    return Outline(folder.path, data, seed, manifest["package_version"], config["options"], recipes, pairs)


def config_of(outline: Outline, name: str) -> dict[str, Any]:
    config = {"data": outline.data, "seed": outline.seed, "package_version": outline.package_version}
    return config | {"model": name, "experts": list(outline.expert_recipes), "options": outline.options[name]}


def records_of(folder: RunFolder, more_tables: dict[str, pd.DataFrame]) -> list[Record]:
    """The experts', and last the gate's. One that is left out on a new graph has no test figures, gain or weight."""
    run = StoredRun(folder.path)
    study, manifest, metrics = run.study, run.manifest, run.metrics
    experts, added = manifest["config"]["experts"], contributions_table(study, run.costs)

    def record(name: str, figures: dict[str, float], **extras: Any) -> Record:
        for part, by_model in metrics.items():
            figures |= _prefixed(part, by_model.get(MIXTURE if name == GATE else name, {}))
        figures |= _prefixed("cost", read_cost(folder, manifest, name) or {})
        curves = read_curves(folder, manifest, name)
        return Record(name, [] if curves is None else curves.to_dict("records"), figures, **extras)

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


def _prefixed(prefix: str, figures: dict[str, float]) -> dict[str, float]:
    return {f"{prefix}/{name}": value for name, value in figures.items() if pd.notna(value)}


def _model_files(folder: RunFolder) -> dict[str, Path]:
    """What `link_moe.load` reads: no cache, and nothing that the user keeps in the folder."""
    patterns = ("data/[!.]*", "experts/*/weights-*.pt", "gate/weights-*.pt", "serving/calibration-*")
    found = [folder.manifest_file, folder.metrics_file, *(file for each in patterns for file in folder.path.glob(each))]
    return {file.relative_to(folder.path).as_posix(): file for file in found}
