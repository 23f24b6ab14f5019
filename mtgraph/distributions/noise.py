"""Random numbers for sampling."""

from dataclasses import dataclass, replace

import numpy as np

from mtgraph.rows import Array


@dataclass(frozen=True)
class Noise:
    """A named random stream. It has no state: asking twice gives the same numbers.

    If `shared`, every row gets the same numbers, so that a Monte Carlo estimate for one row does
    not depend on the others. ``noise[i]`` is an independent stream.
    """

    key: tuple[int, ...]
    shared: bool

    def __getitem__(self, branch: int) -> "Noise":
        return replace(self, key=(*self.key, branch))

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.key[0], spawn_key=self.key[1:]))

    def uniform(self, n_rows: int, *shape: int) -> Array:
        """(n_rows, *shape) in [0, 1); a read-only view of one row if `shared`."""
        if self.shared:
            return np.broadcast_to(self.generator().random(shape), (n_rows, *shape))
        return self.generator().random((n_rows, *shape))
