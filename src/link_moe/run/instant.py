"""The preset `instant` without a run: it holds nothing out, measures nothing and writes nothing."""

from typing import Any

from link_moe.device.current import computing_on
from link_moe.errors import LinkMoeError, counted
from link_moe.experts.pretrained import Pretrained
from link_moe.gate.sole import SoleGate
from link_moe.io.dataset import SideFiles
from link_moe.io.sources import load_whole
from link_moe.progress import Progress
from link_moe.serving.predictor import Predictor
from link_moe.serving.session import Session
from link_moe.tasks.choice import task_of
from link_moe.tasks.dataset import ReadOptions
from link_moe.tasks.split import require_non_links
from link_moe.training.devices import Hardware

_NAME, _LEAST_LINKS = "pretrained", 5


def instant_session(
    data: str, features: Any, reading: ReadOptions, side_files: SideFiles, accelerator: str, progress: Progress
) -> tuple[Session, ReadOptions]:
    """And how the data were read."""
    device, (served, reading) = Hardware.chosen(accelerator).device, load_whole(data, features, reading, side_files)
    graph, expert, task = served.graph, Pretrained(), task_of(served.graph)
    if reason := expert.unsuited_to(graph):
        raise LinkMoeError(f"{data}: the pretrained predictor {reason}; train a run on it with `link-moe run`")
    if graph.num_links < _LEAST_LINKS:
        raise LinkMoeError(f"{data}: found {counted(graph.num_links, 'link')}; at least {_LEAST_LINKS} are needed")
    require_non_links(data, served.known)
    with progress("adapting", 1), computing_on(device):
        expert._fit_without_trainer(graph)
    predictor = Predictor(task, task.heuristics.for_graph(graph), {_NAME: expert.to(device)}, SoleGate.of(_NAME))
    return Session(predictor, served), reading
