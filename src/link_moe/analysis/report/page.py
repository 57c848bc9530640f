"""Gathering a run's tables and pictures for the template."""

import math
from pathlib import PurePath
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.colors import LinearSegmentedColormap, to_hex

from link_moe.analysis.agreement import overlap_table, pairs_table
from link_moe.analysis.grouping import groups_table
from link_moe.analysis.names import shown
from link_moe.analysis.report import charts
from link_moe.analysis.report.answer import Answer
from link_moe.analysis.report.curves import curves_chart
from link_moe.analysis.report.drawing import ACCENT, GREY, colours_of, styled
from link_moe.analysis.report.reliability import reliability, reliability_chart
from link_moe.analysis.report.top_links import MISSING, top_links
from link_moe.analysis.standings import comparison_table, contributions_table
from link_moe.analysis.stored_run import StoredRun
from link_moe.analysis.study import COSINE, MIXTURE
from link_moe.data.pair_set import Role
from link_moe.errors import counted

_HEAT = LinearSegmentedColormap.from_list("heat", ["#f6f7fd", "#b4baf7", ACCENT, "#211c6b"])


def render(run: StoredRun) -> str:
    environment = Environment(
        loader=PackageLoader("link_moe.analysis.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters.update(
        number=_number,
        percent=lambda share: _number(100 * share, ".1f"),
        points=lambda share: _number(100 * share, "+z.2f" if abs(share) < 0.001 else "+.1f"),
        heat=lambda share: to_hex(_HEAT(float(share))),
        counted=counted,
        shown=shown,
    )
    with styled():
        return environment.get_template("page.html").render(_contents(run))


def _contents(run: StoredRun) -> dict[str, Any]:
    study, pair_set = run.study, run.study.pair_set
    k, typed = study.chosen_k(None), pair_set.pairs.relation is not None
    measure = "MRR" if typed else "expected MRR"
    comparison, contributions = comparison_table(study, run.metrics), contributions_table(study, run.costs)
    answer = Answer.of(comparison, study.experts, len(pair_set.rows(Role.POSITIVE)) + pair_set.missed)
    colours = colours_of(comparison.model[comparison.model.isin(study.experts)].tolist())
    colours.setdefault(answer.heuristic.model, GREY)
    contributions = contributions.sort_values("gain", ascending=False, kind="stable")
    order = [*comparison.model, *(name for name in [COSINE] if name in study.columns)]
    has_lists = any(name.startswith("precision@") for name in comparison)
    counts = run.manifest["evaluation"][run.part]
    # The figure that the data's own protocol asks for, where that is not the expected MRR.
    stated = run.manifest.get("protocol", {}).get("metric") or ("mrr" if counts["negatives_per_link"] else None)
    return {
        "data": PurePath(run.manifest["data"]).name,  # a report is passed on, and its author's folders are private
        "manifest": run.manifest,
        "counts": counts,
        "stated": stated if stated in comparison else None,
        "tested": run.part == "test",
        "graph": run.caches.sets["valid"].pair_set.graph,
        "new_graph": pair_set.has_new_nodes and pair_set.graph,
        "left_out": [name for name in run.caches.experts if name not in study.experts],
        "missed": pair_set.missed,
        "typed": typed,
        "noun": "triple" if typed else "pair",
        "measure": measure,
        "k": k,
        "missing": MISSING,
        "answer": answer,
        "colours": colours,
        "comparison": comparison,
        "comparison_chart": charts.comparison_chart(comparison, colours, measure),
        "overlap": overlap_table(study, k).loc[order, order],
        "pairs": pairs_table(study, k),
        "groups": {
            by: charts.groups_chart(rows, colours, k) for by, rows in groups_table(study, k).groupby("by", sort=False)
        },
        "contributions": contributions,
        "contributions_chart": len(study.experts) > 1 and charts.contributions_chart(contributions, colours, measure),
        "curves": {name: curves_chart(table, colours.get(name, ACCENT)) for name, table in run.curves.items()},
        "reliability_chart": run.part == "test" and not typed and _reliability_chart(run),
        "precision_chart": has_lists and charts.precision_chart(comparison, colours),
        "top": top_links(run.recommender),
    }


def _reliability_chart(run: StoredRun) -> str | None:
    """Only new links of the training graph can check probabilities that were fitted for such links."""
    test = run.study.pair_set
    same_graph = test.graph.digest == run.manifest["digests"]["training-graph"]
    if not same_graph or test.graph.contains(test.part(Role.POSITIVE)).any():
        return None
    scores = run.study.scores[MIXTURE][test.rows(Role.POSITIVE)]
    return reliability_chart(reliability(run.recommender.calibration, scores, MISSING))


def _number(value: float, form: str = ",.0f") -> str:
    return "\N{EN DASH}" if math.isnan(value) else format(value, form).replace("-", "\N{MINUS SIGN}")
