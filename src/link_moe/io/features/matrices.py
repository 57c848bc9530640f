"""Reading node features from a matrix whose row i belongs to the id `i`."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse

from link_moe.errors import LinkMoeError
from link_moe.files import reading
from link_moe.graph.features import Features

HEART_FEATURES = "gnn_feature"


def read_features(source: Any) -> Features:
    """From a `.npy` array, a `.npz` of SciPy or NumPy, HeaRT's `gnn_feature`, or such a matrix in memory."""
    if not isinstance(source, str | Path):
        return _checked(source, origin_of(source))
    path = Path(source)
    with reading(path, "a feature matrix"):
        if path.suffix.lower() == ".npz":
            return _checked(_read_archive(path), str(path))
        if path.name == HEART_FEATURES:
            return _checked(torch.load(path, map_location="cpu", weights_only=True)["entity_embedding"], str(path))
        return _checked(np.load(path, allow_pickle=False), str(path))


def is_matrix_file(path: str | Path) -> bool:
    return Path(path).suffix.lower() in (".npy", ".npz") or Path(path).name == HEART_FEATURES


def origin_of(source: Any) -> str:
    return str(source) if isinstance(source, str | Path) else "features"


def _read_archive(path: Path) -> Any:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        names = archive.files
        if {"format", "shape", "data"} <= set(names):
            return sparse.load_npz(path)
        if len(names) != 1:  # a second array may hold ids, which would give the rows another order
            raise LinkMoeError(f"{path}: expected one array, whose row i belongs to node i, but found {names}")
        return archive[names[0]]


def _checked(values: Any, origin: str) -> Features:
    if not (isinstance(values, np.ndarray | torch.Tensor) or sparse.issparse(values)):
        raise LinkMoeError(f"{origin}: expected an array, a tensor or a SciPy matrix, not {type(values).__name__}")
    numeric = isinstance(values, torch.Tensor) or values.dtype.kind in "biuf"
    if values.ndim != 2 or 0 in values.shape or not numeric:
        raise LinkMoeError(
            f"{origin}: expected numbers of shape [nodes, features], not {values.dtype} of {list(values.shape)}"
        )
    if sparse.issparse(values) and hasattr(values, "check_format"):
        values.check_format()  # SciPy's products and our kernels trust the indices
    with np.errstate(over="ignore"):
        features = Features(values)
    broken = np.flatnonzero(~np.isfinite(abs(features.matrix).sum(axis=1, dtype=np.float64)))
    if len(broken):
        raise LinkMoeError(f"{origin}, row {broken[0]}: a feature is not a finite 32-bit number")
    return features
