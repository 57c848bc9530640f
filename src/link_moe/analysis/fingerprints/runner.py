"""`link-moe profile`: the fingerprint of each dataset, their table and their heat map."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path

import pandas as pd

from link_moe.analysis.fingerprints.clusters import effects_of, merges, write_heat_map
from link_moe.analysis.fingerprints.measuring import checked_seeds, checked_split, measure
from link_moe.analysis.fingerprints.words import as_text
from link_moe.data.split import Split
from link_moe.files import writing
from link_moe.io.output import as_delimited
from link_moe.mixture.progress import Progress

log = logging.getLogger(__name__)

_KEY = "An effect is log2 of the AUROC over the original's. ± is the standard deviation over the seeds.\n"


def run_profile(datasets: Mapping[str, Callable[[int], Split]], seeds: list[int], out: Path, progress: Progress) -> str:
    """Returns the text to print. `datasets` gives, by name, the split of a seed."""
    seeds = checked_seeds(seeds)
    # Read first, so that a fault in the last dataset does not wait for the training on the others.
    first = {name: checked_split(read(seeds[0])) for name, read in datasets.items()}
    found = {}
    for name, read in datasets.items():
        log.info("%s", name)
        splits = ((seed, first.pop(name) if name in first else read(seed)) for seed in seeds)
        found[name] = measure(splits, progress, out / "cache")
    table = pd.concat(found, names=["dataset"]).reset_index("dataset")
    with writing(out / "fingerprints.csv") as file:
        file.write(as_delimited(table, na_rep="n/a"))
    effects = effects_of(found)
    write_heat_map(out / "fingerprints.svg", effects)
    log.info("saved in %s\n", out)
    parts = [as_text(name, each) for name, each in found.items()]
    return "\n".join([*parts, _KEY, *([merges(effects)] if len(found) > 1 else [])])
