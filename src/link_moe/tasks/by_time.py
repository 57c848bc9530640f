"""Splitting a timed graph: the oldest links train, and later ones validate and test."""

import logging

import numpy as np
import torch

from link_moe.errors import LinkMoeError, counted
from link_moe.graph import Graph, Pairs
from link_moe.tasks.space import PairSpace

log = logging.getLogger(__name__)


def parts_by_time(name: str, times: np.ndarray, wanted: list[int], what: str = "links") -> np.ndarray:
    """Each link's part. The cuts fall between two times, as near to their shares as ties allow."""
    moments, counts = np.unique(times, return_counts=True)
    if len(moments) < 3:
        raise LinkMoeError(
            f"{name}: the {what} first appear at {counted(len(moments), 'distinct time')}; "
            "at least 3 are needed to train, validate and test in order of time"
        )
    later = len(times) - np.cumsum(counts)
    num_valid, num_test = wanted
    last_train = np.abs(later[:-2] - num_valid - num_test).argmin()
    last_valid = last_train + 1 + np.abs(later[last_train + 1 : -1] - num_test).argmin()
    part = moments[[last_train, last_valid]].searchsorted(times)
    sizes = map("{:,}".format, np.bincount(part))
    log.info("%s: by first appearance, %s %s train, %s validate and %s test", name, next(sizes), what, *sizes)
    return part


def without_newcomers(name: str, graph: Graph, valid: Pairs, test: Pairs) -> list[Pairs]:
    kept = [links[torch.from_numpy(PairSpace(graph).arrived(links))] for links in (valid, test)]
    lost = (
        f"{len(valid) - len(kept[0]):,} of {counted(len(valid), 'validation link')} and "
        f"{len(test) - len(kept[1]):,} of {counted(len(test), 'test link')} touch a node with no training link"
    )
    if len(kept[0]) < 2 or not len(kept[1]):
        raise LinkMoeError(f"{name}: too few later links to evaluate: {lost}; 2 and 1 must remain")
    if sum(map(len, kept)) < len(valid) + len(test):
        log.warning("%s: %s, and are left out of the evaluation", name, lost)
    return kept
