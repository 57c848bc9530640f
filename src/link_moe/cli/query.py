"""`link-moe query`. The run is opened only once the arguments and the query are known to be good."""

from functools import partial
from pathlib import Path

from jsonargparse import ArgumentParser

from link_moe.cli.arguments import _OUT
from link_moe.errors import LinkMoeError, unknown_name
from link_moe.queries.syntax import BEAM, MOST_PER_SHAPE, MOST_STEPS, PER_SHAPE, TOP, Engine, parse, require_count

_PARTS = ("test", "valid")


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = (
        "In a query, `X -> r` is the tails that relation r links X to, and `X <- r` the heads. Combine them with "
        'and, or, not and parentheses, and quote a name with spaces: "hay fever" <- treats and not nausea <- causes. '
        "Writes answer,score,proved,chain. A score lies between 0 and 1."
    )
    add = partial(parser.add_argument, type=str)
    add("run", metavar="RUN", help="The folder of a finished run on typed links.")
    add("text", nargs="?", metavar="QUERY", help="In quotes, for the shell's sake.")
    add("--engine", help="beam (the default) searches over single links; fuzzy projects whole sets with nbfnet.")
    add("--expert", metavar="NAME", help="For the beam, one expert or heuristic in place of the mixture.")
    add("--beam", type=int, default=BEAM, metavar="K", help="How many uncertain entities a step goes on from.")
    add("--top", type=int, default=TOP, metavar="K", help="How many answers to list.")
    add("--graph", metavar="FILE", help="Triples with new entities, or a folder of them, to ask in place of the run's.")
    add("--encoding", default="utf-8", metavar="NAME", help="Of that graph, such as cp1252 or utf-16.")
    add("--train", type=int, metavar="STEPS", help="First train the fuzzy engine on sampled queries, and save it.")
    add(
        "--evaluate",
        nargs="?",
        const="test",
        metavar="PART",
        help="In place of a QUERY, measure the engine on sampled queries that need a test link, or a valid one.",
    )
    add("--per-shape", dest="per_shape", type=int, default=PER_SHAPE, metavar="N", help="Queries to evaluate on.")
    add("--out", metavar="FILE", help=_OUT)


def query(
    run: str,
    text: str | None,
    engine: str | None,
    expert: str | None,
    beam: int,
    top: int,
    graph: str | None,
    encoding: str,
    train: int | None,
    evaluate: str | None,
    per_shape: int,
    out: str | None,
) -> None:
    chosen = Engine(engine if engine is not None else "beam" if train is None else "fuzzy", expert, beam)
    require_count("--top", top)
    require_count("--per-shape", per_shape, MOST_PER_SHAPE)
    if train is not None:
        require_count("--train", train, MOST_STEPS)
        if chosen.name != "fuzzy":
            raise LinkMoeError("--train is for the fuzzy engine; the beam needs no training")
    if evaluate is not None and evaluate not in _PARTS:
        raise unknown_name("part to evaluate on", evaluate, _PARTS)
    if text is not None:
        if evaluate is not None:
            raise LinkMoeError("--evaluate draws its own queries; leave out the QUERY")
        parse(text)
    elif evaluate is None and (train is None or out is not None):
        raise LinkMoeError("give a QUERY, such as 'fever <- treats', or --evaluate" + ", or --train" * (train is None))

    from link_moe.cli.console import progress
    from link_moe.cli.results import spare_inputs, spare_run
    from link_moe.io.output import write_table
    from link_moe.io.triple_folder import PARTS
    from link_moe.queries.runs import QueriedRun

    if graph is not None:
        spare_inputs(out, graph, *(str(Path(graph) / f"{part}.txt") for part in PARTS))
    spare_run(out, run)
    queried = QueriedRun(run, graph, encoding)
    if text is not None:
        queried.read(text)  # an unknown name should not wait for the training
    if train is not None:
        queried.train(train, progress)
    if text is not None:
        write_table(queried.answers(text, chosen, top), out)
    elif evaluate is not None:
        write_table(queried.figures({chosen.name: chosen}, evaluate, per_shape, progress), out)
