"""Putting queries to a finished run."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from link_moe.digests import derived_seed
from link_moe.errors import LinkMoeError, counted, naming_arguments
from link_moe.graph import Pairs
from link_moe.nn.bellman_ford import RelationalPaths
from link_moe.progress import Progress
from link_moe.queries.beam import Beam, answer_table
from link_moe.queries.evaluation import baselines, metric_table, sample_cases
from link_moe.queries.fuzzy import FuzzySets, path_truths, read_learner, trained_on_queries, write_learner
from link_moe.queries.logic import Links, Names, Projection, link_truths
from link_moe.queries.syntax import BEAM, TOP, Engine, Query, parse, require_count, require_names
from link_moe.run.folder import Run
from link_moe.serving.session import Session
from link_moe.tasks.dataset import ReadOptions

log = logging.getLogger(__name__)

_NBFNET = "nbfnet"


class QueriedRun:
    """A run on typed links, with its own graph or a new one."""

    def __init__(self, run: str | Path, graph: str | Path | None = None, encoding: str = "utf-8") -> None:
        self.run, self.new_graph = Run.open(run), graph
        if not self.run.split.graph.num_relations:
            raise LinkMoeError(f"{run}: its links have no relations, and a query needs them")
        self.session = self.run.session_on(self.run.session(), graph, None, ReadOptions(encoding=encoding))
        self.names = Names(self.session.served.nodes)

    def read(self, text: str) -> Query:
        require_names(text, query := parse(text), self.names.entities, self.names.relations)
        return query

    @torch.no_grad()
    def answers(self, text: str, engine: Engine, top: int) -> pd.DataFrame:
        query = self.read(text)
        return answer_table(query, *self._started(engine, self.session, Links(self.names, self.session.graph)), top)

    @torch.no_grad()
    def metrics(self, engines: dict[str, Engine], part: str, per_shape: int, progress: Progress) -> pd.DataFrame:
        """On queries that need a link of `part`. For `test`, the validation links count as known."""
        session, origin = self.session, self.new_graph or self.run.path
        if self.run.update is not None and not session.served.is_new:
            raise LinkMoeError(f"{origin}: has been updated, so its held-out triples no longer measure it")
        held_out = session.served.held_out
        if part not in held_out:
            raise LinkMoeError(f"{origin}: has no {part} links of its own; --graph takes a folder that has {part}.txt")
        if not session.served.is_new:
            session = Session(session.predictor, replace(session.served, graph=self.run.split.graph))
        seen = session.graph.plus(held_out["valid"]) if part == "test" and "valid" in held_out else session.graph
        known, full = Links(self.names, seen), Links(self.names, seen.plus(held_out[part]))
        methods = {label: self._started(engine, session, known)[0] for label, engine in engines.items()}
        cases = sample_cases(known, full, per_shape, derived_seed(self.session.seed, f"{part} queries"))
        return metric_table(cases, methods | baselines(known), known, progress)

    def train(self, steps: int, progress: Progress) -> None:
        """Always from the run's nbfnet, so the weights depend on the run and `steps` alone."""
        paths, origin = self._nbfnet()
        links = Links(Names(self.run.split.nodes), self.run.split.graph)
        with progress("queries", steps) as advance:
            seed = derived_seed(self.session.seed, "query training")
            learner = trained_on_queries(paths, links, steps, seed, advance)
        log.info("saved in %s", write_learner(self.run.path, origin, learner))

    def _started(self, engine: Engine, session: Session, known: Links) -> tuple[Projection, Beam]:
        if engine.name == "beam":
            expert = None if engine.expert is None else session.model_named(engine.expert)
            beam = Beam(known, partial(_link_rows, session, expert), engine.beam)
            return beam.project, beam
        paths, origin = self._nbfnet()
        if learner := read_learner(self.run.path, origin, paths):
            log.info("using the weights from %s of training on queries", counted(learner.steps, "step"))
            paths = learner.paths
        sets = FuzzySets(known, partial(path_truths, paths, session.graph))
        return sets.project, sets.beam(engine.beam)

    def _nbfnet(self) -> tuple[RelationalPaths, str]:
        """Its layers and its digest."""
        if _NBFNET not in self.session.experts:
            raise LinkMoeError(
                f"{self.run.path}: the fuzzy engine needs the expert nbfnet; add it with `run --experts`"
            )
        expert: Any = self.session.predictor.experts[_NBFNET]
        return expert.paths, self.run.manifest.models[_NBFNET].digest


def _link_rows(session: Session, expert: str | None, sources: Tensor, relation: int) -> Tensor:
    size, (inverse, kind) = session.graph.num_nodes, divmod(relation, session.graph.num_relations)
    targets = torch.arange(size).repeat(len(sources))
    triples = Pairs(sources.repeat_interleave(size), targets, torch.full_like(targets, kind))
    logits = session.logits(triples.flipped() if inverse else triples, expert)
    return link_truths(torch.from_numpy(logits).view(-1, size))


@naming_arguments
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
