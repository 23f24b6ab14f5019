"""X as users give it, to a numeric matrix."""

from mtgraph.data.features.encoder import FeatureEncoder, encoded_once, fit_encoder
from mtgraph.data.features.kernel import fit_kernel_map
from mtgraph.data.features.scaling import Scaling, fit_scaling, shifted, sparing_center

__all__ = [
    "FeatureEncoder",
    "Scaling",
    "encoded_once",
    "fit_encoder",
    "fit_kernel_map",
    "fit_scaling",
    "shifted",
    "sparing_center",
]
