"""L3: paths of length three."""

from link_moe.experts.training_free import CollaborativeFilter, Interactions, Paths, Scores


class L3(CollaborativeFilter):
    """Score a pair by its paths of length three, with less weight on those through hubs.

        score(u, v) = the sum over the paths u - a - b - v of 1 / sqrt(d_a d_b)

    After Kovács et al. 2019, "Network-based prediction of protein interactions": two proteins bind if one is like
    the other's partners. On a directed graph the paths are u -> a <- b -> v.
    """

    def completed(self, links: Interactions) -> list[Scores]:
        return [Paths(links, -0.5, -0.5, 0)]
