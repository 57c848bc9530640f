"""Scores for the pairs that a user names."""

from typing import Any

import numpy as np
import pandas as pd

from link_moe.errors import LinkMoeError
from link_moe.io.output import scored_columns
from link_moe.io.readers import read_pairs
from link_moe.serving.session import Session
from link_moe.tasks.dataset import ReadOptions


def scored_table(
    session: Session, pairs: Any, written: ReadOptions, like: ReadOptions, expert: str | None, details: bool
) -> pd.DataFrame:
    """As `Mixture.score` returns it. The pairs are `written` so, and `like` is how the graph's links were read."""
    if expert is not None and details:
        raise LinkMoeError("--details describes the mixture; leave out --expert")
    expert, served = None if expert is None else session.model_named(expert), session.served
    rows = read_pairs(pairs, served.nodes, written, like)
    indexed = rows.indexed(served.nodes, "is not in the new graph" if served.is_new else "is not in the run's graph")
    keys, places = np.unique(served.graph.keys(indexed), return_inverse=True)
    asked, more = served.graph.pairs_of(keys), dict[str, np.ndarray]()
    if rows.times is not None:
        asked, places = indexed.at(rows.times), np.arange(len(indexed))
    if details:
        score, logits, weights, _ = session.score(asked)
        for column, name in enumerate(session.predictor.names):
            more |= {
                f"{name}_logit": logits[places, column],
                f"{name}_weight": weights[places, column].astype(float),
            }
    else:
        score = session.logits(asked, expert)
    columns = scored_columns(served.nodes, indexed, score[places])
    if served.nodes.graph_column is None:
        columns["source"], columns["target"] = (rows.ids if rows.given is None else rows.given).T
    return pd.DataFrame(columns | more).infer_objects()
