"""Y as users give it, to and from codes.

A discrete target's code is the position of its value among its states; a numeric target's code is
its value. Observed data is float64 with NaN for a cell that was not observed. Sparse Y stays a CSR
array, in which the unobserved cells are stored NaNs.
"""

from mtgraph.data.targets.encoding import encode, encode_as_given
from mtgraph.data.targets.evidence import Evidence, evidence_from_codes, read_evidence
from mtgraph.data.targets.inferring import families_of, has_unusual_link, read_targets
from mtgraph.data.targets.space import Targets, TargetSpace

__all__ = [
    "Evidence",
    "TargetSpace",
    "Targets",
    "encode",
    "encode_as_given",
    "evidence_from_codes",
    "families_of",
    "has_unusual_link",
    "read_evidence",
    "read_targets",
]
