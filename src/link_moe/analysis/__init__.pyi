from .fingerprints import fingerprint
from .report import write_report
from .tables import comparison, contributions, groups, heuristic_pairs, overlap

__all__ = ["comparison", "contributions", "fingerprint", "groups", "heuristic_pairs", "overlap", "write_report"]
