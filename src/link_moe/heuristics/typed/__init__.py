"""Heuristics of typed links. A link (h, r, t) is also followed backwards, as (t, r + R, h)."""
