"""What `run`, `score` and `experts` do with their arguments."""

import inspect
import logging
from pathlib import Path
from typing import Any

from link_moe.cli.console import progress
from link_moe.cli.results import print_comparison, print_table, spare_inputs, write_scores
from link_moe.errors import LinkMoeError
from link_moe.experts.registry import expert_class, expert_names, package_of
from link_moe.mixture import pipeline
from link_moe.mixture.folder import RunFolder
from link_moe.mixture.mixture import load

log = logging.getLogger(__name__)


def run(
    data: str,
    out: str | None,
    features: str | None,
    preset: str,
    experts: str | list[str] | None,
    seed: int,
    options: dict[str, Any],
) -> None:
    folder = RunFolder(out or Path("runs") / short_name(data))
    pipeline.run(data, features, folder.path, experts, preset, seed, options, progress)
    log.info("saved in %s\n", folder.path)
    manifest = folder.manifest()
    print_comparison(manifest, folder.metrics(manifest))


def score(run: str, pairs: str, out: str | None, expert: str | None) -> None:
    spare_inputs(out, pairs)
    write_scores(load(run).score(pairs, expert=expert), out)


def experts() -> None:
    rows = [("name", "package", "needs", "idea")]
    for name in expert_names():
        try:
            found = expert_class(name)
        except LinkMoeError as error:
            log.warning("%s", error)
            continue
        idea = inspect.cleandoc(found.__doc__ or "").partition("\n")[0]
        rows.append((name, package_of(name), "features" if found.needs_features else "-", idea))
    print_table(rows)


def short_name(data: str) -> str:
    """`cora` for data/cora/, and `edges` for edges.csv.gz."""
    path = Path(data).resolve()
    return path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem
