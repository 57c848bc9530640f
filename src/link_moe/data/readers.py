"""The one entry for links, whatever file or Python object holds them."""

from pathlib import Path
from typing import Any

import pandas as pd
from scipy import sparse

from link_moe.data.adjacency import from_pyg, from_sparse, read_matrix_market
from link_moe.data.delimited import read_pairs
from link_moe.data.id_pairs import IdPairs
from link_moe.data.networks import from_networkx, read_gexf, read_gml, read_graphml
from link_moe.data.reading import PLAIN, Reading
from link_moe.data.tables import read_excel, read_parquet
from link_moe.errors import LinkMoeError

_READERS = {
    ".parquet": read_parquet,
    ".pq": read_parquet,
    ".xlsx": read_excel,
    ".xlsm": read_excel,
    ".mtx": read_matrix_market,
    ".graphml": read_graphml,
    ".gexf": read_gexf,
    ".gml": read_gml,
}
# Some of these would pass for delimited text, and give a wrong graph.
_NOT_READ = {".json", ".jsonl", ".xml", ".dot", ".net", ".adjlist", ".xls", ".ods", ".npy", ".npz", ".pt", ".pkl"}
_ARCHIVES = {".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z"}


def read_links(source: Any, reading: Reading = PLAIN, *, quiet: bool = False) -> IdPairs:
    """The pairs of a file, a DataFrame, a sequence, a NetworkX graph, a SciPy sparse matrix or a PyG `Data`.

    A file's suffix gives its format, and an unknown suffix means delimited text. `quiet` leaves out the notices of
    what was read and what was not used.
    """
    if isinstance(source, str | Path):
        return _read_file(Path(source), reading, quiet)
    if sparse.issparse(source):
        return from_sparse(source, "sparse matrix", reading, quiet)
    if _is_from(source, "torch_geometric.data"):
        return from_pyg(source, type(source).__name__, reading, quiet)
    if _is_from(source, "networkx.classes.graph"):
        return from_networkx(source, type(source).__name__, reading, quiet)
    return IdPairs.from_table(
        source, "DataFrame" if isinstance(source, pd.DataFrame) else "pairs", reading, quiet=quiet
    )


def own_features(source: Any) -> Any:
    """The `x` of a PyG `Data`, whose row i belongs to the id `i`. None for any other source."""
    return getattr(source, "x", None) if _is_from(source, "torch_geometric.data") else None


def _read_file(path: Path, reading: Reading, quiet: bool) -> IdPairs:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _ARCHIVES:
        raise LinkMoeError(f"{path}: of packed files only .gz is read; unpack it")
    if suffix in _NOT_READ:
        raise LinkMoeError(f"{path}: {suffix} is not read; save the links as CSV or as one of {', '.join(_READERS)}")
    return _READERS.get(suffix, read_pairs)(path, reading, quiet=quiet)


def _is_from(value: Any, module: str) -> bool:
    """`isinstance` without importing the library."""
    return any(f"{kind.__module__}.".startswith(f"{module}.") for kind in type(value).__mro__)
