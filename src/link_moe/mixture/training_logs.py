"""How each model's training went, and what it cost. No score depends on these files, so no digest covers them."""

from pathlib import Path

import pandas as pd

from link_moe.files import read_json, reading, write_json, writing
from link_moe.mixture.folder import Manifest, RunFolder


def write_training_log(folder: RunFolder, name: str, recipe: str, curves: pd.DataFrame, cost: dict[str, float]) -> None:
    with writing(_file(folder, name, recipe, "curves", ".csv")) as file:
        file.write(curves.to_csv(index=False).encode())
    write_json(_file(folder, name, recipe, "cost", ".json"), cost)


def read_curves(folder: RunFolder, manifest: Manifest, name: str) -> pd.DataFrame | None:
    """The table of `Curves`, or None for a model that was trained elsewhere."""
    path = _file(folder, name, manifest["models"][name]["recipe"], "curves", ".csv")
    with reading(path, "CSV"):
        return pd.read_csv(path, engine="pyarrow") if path.exists() else None


def read_cost(folder: RunFolder, manifest: Manifest, name: str) -> dict[str, float] | None:
    """`seconds` of training and the number of `parameters`, or None likewise."""
    path = _file(folder, name, manifest["models"][name]["recipe"], "cost", ".json")
    return read_json(path) if path.exists() else None


def _file(folder: RunFolder, name: str, recipe: str, kind: str, suffix: str) -> Path:
    return folder.weights_file(name, recipe).with_name(f"{kind}-{recipe[:12]}{suffix}")
