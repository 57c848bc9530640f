"""The files of a run's update. They are named after their digests, so the manifest's one rename commits them all."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from link_moe.files import writing
from link_moe.graph import Pairs
from link_moe.run.schema import StoredUpdate
from link_moe.run.storage import (
    arrays_digest,
    read_graph,
    read_nodes,
    read_signed_arrays,
    read_stored_features,
    write_features,
    write_nodes,
    write_signed_arrays,
    write_stored_graph,
)
from link_moe.serving.changes import Tally, Update
from link_moe.tasks.split import ServedGraph

PATTERN = "data/update-*"
_NOTE = b'<p role="note"><b>This page is from before the latest update of the graph.</b></p>'


def files_of(stored: StoredUpdate | None) -> dict[str, str]:
    keys = {} if stored is None else stored.model_dump(exclude={"tally"}, exclude_none=True)
    return {kind: f"data/update-{kind}-{key[:12]}.{'json' if kind == 'nodes' else 'npz'}" for kind, key in keys.items()}


def write_update(folder: Path, update: Update) -> StoredUpdate:
    served, graph = update.served, update.served.graph
    arrays = {
        "known": served.known.links.array()[~graph.contains(served.known.links)],
        "non_links": served.non_links.array(),
    }
    arrays |= {} if update.thresholds is None else {"thresholds": update.thresholds}
    features = None if graph.features is None else graph.features.digest
    stored = StoredUpdate(
        nodes=served.nodes.digest,
        graph=graph.digest,
        features=features,
        arrays=arrays_digest(arrays),
        tally=update.tally._asdict(),
    )
    writers: dict[str, tuple[Callable[[Path, Any], None], Any]] = {
        "nodes": (write_nodes, served.nodes),
        "graph": (write_stored_graph, graph),
        "features": (write_features, graph.features),
        "arrays": (write_signed_arrays, arrays),
    }
    for kind, name in files_of(stored).items():
        if not (folder / name).exists():
            writers[kind][0](folder / name, writers[kind][1])
    return stored


def read_update(folder: Path, stored: StoredUpdate) -> Update:
    paths = {kind: folder / name for kind, name in files_of(stored).items()}
    features = None if stored.features is None else read_stored_features(paths["features"], stored.features)
    graph, arrays = (
        read_graph(paths["graph"], features, stored.graph),
        read_signed_arrays(paths["arrays"], stored.arrays),
    )
    known = graph.plus(Pairs.from_array(arrays["known"])) if len(arrays["known"]) else graph
    served = ServedGraph(
        read_nodes(paths["nodes"], stored.nodes), graph, known, Pairs.from_array(arrays["non_links"]), {}
    )
    return Update(served, arrays.get("thresholds"), Tally(**stored.tally))


def mark_as_outdated(report: Path) -> None:
    """To write the report again would take as long as scoring does."""
    if report.is_file() and _NOTE not in (page := report.read_bytes()):
        with writing(report) as file:
            file.write(page.replace(b"<main>", b"<main>" + _NOTE, 1))
