"""The fuzzy engine's weights in a run folder: `queries/weights-DIGEST.pt`, after the nbfnet that they came from."""

from functools import partial
from pathlib import Path

from link_moe.errors import LinkMoeError
from link_moe.files import changing
from link_moe.mixture.stored_models import read_model, write_model
from link_moe.nn.relational_paths import RelationalPaths
from link_moe.queries.training import QueryLearner


def write_learner(run: Path, origin: str, learner: QueryLearner) -> Path:
    """Takes the place of any earlier weights."""
    learner.construct({"origin": origin})
    write_model(path := _file(run, origin), learner, {"steps": learner.steps}, origin)
    for outdated in set(path.parent.glob("weights-*.pt")) - {path}:
        with changing(outdated):
            outdated.unlink(missing_ok=True)
    return path


def read_learner(run: Path, origin: str, paths: RelationalPaths) -> QueryLearner | None:
    """None if the nbfnet with the digest `origin`, whose layers are `paths`, has not been trained on queries."""
    if not (path := _file(run, origin)).exists():
        return None
    learner = read_model(path, partial(QueryLearner, paths))[0]
    if learner.blueprint != {"origin": origin}:
        raise LinkMoeError(f"{path}: was trained from another nbfnet; delete it, or train again")
    return learner


def _file(run: Path, origin: str) -> Path:
    return run / "queries" / f"weights-{origin[:12]}.pt"
