"""A benchmark's YAML file, checked before anything is trained."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, ValidationError

from link_moe.errors import LinkMoeError, one_line, unknown_name
from link_moe.experts.registry import expert_names
from link_moe.files import reading
from link_moe.heuristics.scores import HEURISTICS
from link_moe.paper.baselines import METHODS, method
from link_moe.paper.end_to_end import EndToEndModule
from link_moe.run.plan import GATE_LINKS, full_options, requested_experts
from link_moe.serving.predictor import MIXTURE
from link_moe.tasks.dataset import ReadOptions
from link_moe.tasks.metrics import HITS_AMONG_50, HITS_AT
from link_moe.training.scorer import Options, complete_options

METRIC_TITLES = {
    "expected_mrr": "Expected MRR",
    "mrr": "MRR",
    **{f"hits@{k}": f"Hits@{k}" for k in HITS_AT},
    HITS_AMONG_50: "Hits@10 of 50",
    "auroc": "AUROC",
    "ap": "AP",
    "precision": "Precision",
    "precision@100": "Precision@100",
}
LIST_METRICS = {"precision": None, "precision@100": 100}  # and the list's rows, by default one for each test link


END_TO_END = "end_to_end"


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Published(_Section):
    """`tables` holds percentages, by the table's number and then by the name of our row."""

    metric: str = "mrr"
    tables: dict[int, dict[str, float]] = {}
    note: str = ""


class Dataset(_Section, ReadOptions):  # type: ignore[misc]  # pydantic takes the fields, and is not frozen
    """As the flags of `run`. `data` defaults to the dataset's key, and `method_options` go by method or by label."""

    data: str | None = None
    features: str | None = None
    negatives: str = "random"
    method_options: dict[str, Options] = {}
    paper: Published = Published()


class Method(_Section):
    method: str
    options: Options = {}


def _keyed(datasets: Any) -> Any:
    listed = isinstance(datasets, list) and all(isinstance(name, str) for name in datasets)
    return dict.fromkeys(datasets) if listed else datasets


_BareDataset = BeforeValidator(lambda given: {} if given is None else given)
_BareMethod = BeforeValidator(lambda given: {"method": given} if isinstance(given, str) else given)


class Benchmark(_Section):
    datasets: Annotated[dict[str, Annotated[Dataset, _BareDataset]], BeforeValidator(_keyed), Field(min_length=1)]
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1)] = [0, 1, 2]
    preset: str = "fast"
    gate_links: str = "valid"
    experts: list[str] | None = None
    options: dict[str, Options] = {}
    methods: dict[str, Annotated[Method, _BareMethod]] = {MIXTURE: Method(method=MIXTURE)}
    metrics: Annotated[list[str], Field(min_length=1)] = ["expected_mrr", "mrr"]

    def methods_on(self, dataset: Dataset) -> dict[str, Method]:
        """With the dataset's own options. The end-to-end model gets the run's experts unless it names others."""
        found, own = {}, dataset.method_options
        for label, each in self.methods.items():
            options = each.options | own.get(each.method, {}) | own.get(label, {})
            if each.method == END_TO_END and "experts" not in options:
                experts = requested_experts(self.experts, self.preset)
                shared = {name: self.options[name] for name in experts if name in self.options}
                options = {"experts": experts, "options": shared} | options
            found[label] = Method(method=each.method, options=options)
        return found


def read_benchmark(path: Path, datasets: list[str] | None = None, seeds: list[int] | None = None) -> Benchmark:
    """`datasets` and `seeds` replace the file's. A dataset keeps its settings from the file."""
    with reading(path, "YAML"):
        given = yaml.safe_load(path.read_bytes())
    try:
        benchmark = Benchmark.model_validate(given)
    except ValidationError as error:
        raise LinkMoeError(f"{path}: {_first_fault(error)}") from error
    if datasets is not None:
        known = benchmark.datasets | _by_short_name(benchmark.datasets)
        benchmark.datasets = {key: known.get(key, Dataset()) for key in datasets}
    benchmark.seeds = seeds or benchmark.seeds
    try:
        _require_distinct("dataset", map(short_name, benchmark.datasets))
        benchmark.datasets = _by_short_name(benchmark.datasets)
        _check(benchmark)
    except LinkMoeError as error:
        raise LinkMoeError(f"{path}: {error}") from error
    return benchmark


def short_name(key: str) -> str:
    """Names the dataset's rows and folders, so it must hold no separator."""
    return Path(key).absolute().name


def _by_short_name(datasets: dict[str, Dataset]) -> dict[str, Dataset]:
    return {short_name(key): each.model_copy(update={"data": each.data or key}) for key, each in datasets.items()}


def _first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    causes = {"extra_forbidden": "unknown key", "model_type": "must be a mapping from keys to values"}
    cause = "a name must be text: put it in quotes" if "[key]" in fault["loc"] else causes.get(fault["type"])
    place = ".".join(str(part) for part in fault["loc"] if part != "[key]")
    return f"{place or 'the file'}: {cause or one_line(fault['msg'])}"


def _check(benchmark: Benchmark) -> None:
    experts = requested_experts(benchmark.experts, benchmark.preset)
    full_options(experts, benchmark.options)
    kinds = [MIXTURE, END_TO_END, *METHODS]
    _require_distinct("seed", benchmark.seeds)
    _require_distinct("row", [*benchmark.methods, *{*experts, *HEURISTICS}])
    _require_known("gate_links", [benchmark.gate_links], GATE_LINKS)
    _require_known("metric", benchmark.metrics, METRIC_TITLES)
    _require_known("method", [each.method for each in benchmark.methods.values()], kinds)
    for name, dataset in benchmark.datasets.items():
        _require_known(f"method among the options of {name}", dataset.method_options, {*kinds, *benchmark.methods})
        _require_known("metric", [dataset.paper.metric], METRIC_TITLES)
        published = [row for table in dataset.paper.tables.values() for row in table]
        _require_known(f"row among the paper's results for {name}", published, [*benchmark.methods, *expert_names()])
        for label, each in benchmark.methods_on(dataset).items():
            try:
                _check_method(each, experts)
            except LinkMoeError as error:
                raise LinkMoeError(f"{label} on {name}: {error}") from error


def _check_method(chosen: Method, experts: list[str]) -> None:
    if chosen.method == END_TO_END:
        complete_options(END_TO_END, EndToEndModule, chosen.options)
    elif chosen.method != MIXTURE:
        method(chosen.method, chosen.options)
        named = [*(chosen.options.get("experts") or []), *chosen.options.get("without", [])]
        _require_known("expert", map(str, named), experts or expert_names())
    elif chosen.options.keys() - {"without"}:
        raise LinkMoeError("the mixture takes its options from options.gate")
    else:
        _require_known("expert", map(str, chosen.options.get("without", [])), experts or expert_names())


def _require_known(kind: str, names: Iterable[str], known: Iterable[str]) -> None:
    for name in names:
        if name not in known:
            raise unknown_name(kind, name, known)


def _require_distinct(kind: str, names: Iterable[str | int]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise LinkMoeError(f"the {kind} {name!r} appears twice")
