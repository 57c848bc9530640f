"""The one place where a graph's kind chooses its task."""

from dataclasses import replace

from link_moe.graph import Graph
from link_moe.graph.nodes import NodeIds
from link_moe.tasks.dataset import Dataset, graph_and_non_links
from link_moe.tasks.events import EventTask
from link_moe.tasks.graphs import GraphsTask
from link_moe.tasks.links import LinkTask
from link_moe.tasks.split import Parts, Split, Task
from link_moe.tasks.triples import TripleTask

TASKS: dict[str, Task] = {task.name: task for task in (LinkTask(), TripleTask(), EventTask(), GraphsTask())}


def task_of(graph: Graph) -> Task:
    marks = {TripleTask: graph.num_relations, EventTask: graph.extras.repeats, GraphsTask: graph.shape.many_graphs}
    return TASKS[next((kind for kind, is_it in marks.items() if is_it), LinkTask).name]


def cut_dataset(data: Dataset, seed: int) -> Parts:
    whole, non_links = graph_and_non_links(data)
    parts = task_of(whole).cut(data.origin, data.nodes, whole, seed)
    return replace(
        parts, non_links=non_links, feature_encoder=data.feature_encoder, attribute_levels=data.attribute_levels
    )


def split_graph(name: str, nodes: NodeIds, whole: Graph, seed: int) -> Split:
    task = task_of(whole)
    return task.split(task.cut(name, nodes, whole, seed), seed)
