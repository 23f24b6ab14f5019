import numpy as np
import pytest
from scipy import sparse

from mtgraph.glm.products import Multiplier


@pytest.mark.parametrize("width", [1, 2, 6, 13, 17, 36, 48, 64, 65, 150])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_products_equal_numpy_at_any_width(layout, width):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(120, 110)).astype(np.float32) * (rng.random((120, 110)) < 0.02)
    B = rng.normal(size=(110, width)).astype(np.float32)
    np.testing.assert_allclose(Multiplier(layout(A)) @ B, A @ B, atol=1e-5)


def test_a_kernel_is_never_given_shapes_that_do_not_match():
    with pytest.raises(ValueError, match="cannot multiply"):
        Multiplier(np.ones((20, 9), np.float32)) @ np.ones((8, 6), np.float32)
