"""`link-moe split`, which needs none of the libraries that train."""

import logging
from pathlib import Path
from typing import Any

from link_moe.io.sources import load_split
from link_moe.io.split_writer import write_split_folder
from link_moe.tasks.dataset import ReadOptions
from link_moe.tasks.split import Split

log = logging.getLogger(__name__)


def split(data: str, out: str, **given: Any) -> None:
    found = split_by_flags(data, **given)
    write_split_folder(found, Path(out))
    log.info("%s: %s", out, found.sizes)


def split_by_flags(
    data: str,
    features: str | None,
    seed: int,
    negatives: str = "random",
    test_graph: str | None = None,
    test_features: str | None = None,
    **reading: Any,
) -> Split:
    return load_split(data, features, seed, ReadOptions(**reading), negatives, test_graph, test_features)
