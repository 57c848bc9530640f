"""`link_moe.query`."""

from pathlib import Path

import pandas as pd

from link_moe.queries.runs import QueriedRun
from link_moe.queries.settings import BEAM, TOP, Engine, require_count
from link_moe.queries.syntax import parse


def query(
    run: str | Path,
    text: str,
    *,
    engine: str = "beam",
    expert: str | None = None,
    beam: int = BEAM,
    top: int = TOP,
    graph: str | Path | None = None,
    encoding: str = "utf-8",
) -> pd.DataFrame:
    """The best answers to a logical query, with the columns `answer`, `score`, `proved` and `chain`.

    Args:
        run: The folder of a finished run on typed links.
        text: Such as `"fever <- treats and not nausea <- causes"`.
        engine: `beam`, a search over single links, or `fuzzy`, which projects whole sets with the run's `nbfnet`.
        expert: For the beam, one of the run's experts or a heuristic in place of the mixture.
        beam: How many uncertain entities a step goes on from. For `fuzzy` it shapes only the chains.
        top: How many answers to list.
        graph: A file of triples, or a folder with `train.txt`, to ask in place of the run's graph.
        encoding: Of that file.
    """
    chosen = Engine(engine, expert, beam)
    require_count("--top", top)
    parse(text)  # before the run is opened
    return QueriedRun(run, graph, encoding).answers(text, chosen, top)
