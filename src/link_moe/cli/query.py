"""`link-moe query`. The run is opened only once the arguments and the query are known to be good."""

from pathlib import Path

from link_moe.errors import LinkMoeError, unknown_name
from link_moe.queries.syntax import MOST_PER_SHAPE, MOST_STEPS, Engine, parse, require_count

_PARTS = ("test", "valid")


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
