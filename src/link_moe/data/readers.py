"""The one entry for links, whatever file or Python object holds them."""

from pathlib import Path
from typing import Any

from link_moe.data.delimited import read_pairs
from link_moe.data.id_pairs import IdPairs
from link_moe.data.reading import PLAIN, Reading


def read_links(source: Any, reading: Reading = PLAIN, *, quiet: bool = False) -> IdPairs:
    if isinstance(source, str | Path):
        return read_pairs(Path(source), reading)
    return IdPairs.from_table(source, type(source).__name__)


def own_features(source: Any) -> Any:
    """The `x` of a PyG `Data`, whose row i belongs to the id `i`. None for any other source."""
    return source.x if _is_from(source, "torch_geometric") else None


def _is_from(value: Any, package: str) -> bool:
    """`isinstance` without importing the package."""
    return any(kind.__module__.partition(".")[0] == package for kind in type(value).__mro__)
