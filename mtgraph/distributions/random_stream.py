"""Random numbers for sampling, which never depend on threads or on the order of calls."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from mtgraph.rows import Array

_MAX_CACHED = 2**20


@dataclass(frozen=True)
class RandomStream:
    """A named random stream. It has no state: asking twice gives the same numbers.

    If `shared`, every row gets the same numbers, so that a Monte Carlo estimate for one row does
    not depend on the others. ``stream[i]`` is an independent stream.
    """

    key: tuple[int, ...]
    shared: bool

    def __getitem__(self, branch: int) -> "RandomStream":
        return replace(self, key=(*self.key, branch))

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.key[0], spawn_key=self.key[1:]))

    def uniform(self, n_rows: int, *shape: int) -> Array:
        """(n_rows, *shape) in [0, 1); a read-only view of one row if `shared`."""
        if self.shared:
            return np.broadcast_to(self.generator().random(shape), (n_rows, *shape))
        return self.generator().random((n_rows, *shape))

    def stratified(self, n_rows: int, size: int, n_targets: int) -> Array:
        """`uniform`; but if `shared`, one row (1, size, n_targets) that is a Latin hypercube.

        That lowers the variance of an estimate (McKay, Beckman and Conover, 1979).
        """
        if not self.shared:
            return self.uniform(n_rows, size, n_targets)
        if size * n_targets > _MAX_CACHED:  # shuffling would take longer than the draws
            return self.uniform(1, size, n_targets)
        return _latin_hypercube(self, size, n_targets)

    def stratified_singles(self, n_rows: int, size: int, n_targets: int) -> Array:
        """(n or 1, n_targets, size) in single precision; if `shared`, scrambled Sobol points."""
        if not self.shared:
            return self.generator().random((n_rows, n_targets, size), np.float32)
        is_small = size * n_targets <= _MAX_CACHED
        return (_cached_singles if is_small else _singles)(self, size, n_targets)


class ExtremeStream(RandomStream):
    """Its `stratified` levels are all nearly 0 or 1: first all high, then all low, then mixed."""

    def stratified(self, n_rows: int, size: int, n_targets: int) -> Array:
        is_high = self.generator().random((1, size, n_targets)) < np.linspace(0, 1, size)[:, None]
        return np.where(np.roll(is_high, 1, axis=1), 1 - 1e-12, 1e-12)


@lru_cache(maxsize=8)
def _latin_hypercube(stream: RandomStream, size: int, n_targets: int) -> Array:
    generator = stream.generator()
    strata = np.arange(size)[None, :, None] + generator.random((1, size, n_targets))
    return generator.permuted(strata, axis=1) / size


def _singles(stream: RandomStream, size: int, n_targets: int) -> Array:
    from scipy.stats import qmc

    if size & (size - 1) or n_targets > qmc.Sobol.MAXDIM:  # they come in powers of 2
        levels = stream.stratified(1, size, n_targets)
    else:
        levels = qmc.Sobol(n_targets, rng=stream.generator()).random(size)[None]
    levels = np.clip(levels, 2.0**-31, 1 - 2.0**-24)
    return np.array(levels.mT, np.float32, order="C")


_cached_singles = lru_cache(maxsize=32)(_singles)
