"""Bags of words, weighted as TF-IDF if they are not already.

A long text and a common word would otherwise outweigh a short text and a telling word. The value
of a word that occurs c times is ``log(1 + c) · idf``, and a row's words are scaled to unit length
(Salton and Buckley, 1988).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from mtgraph.data.features.scaling import Scaling
from mtgraph.rows import Array, Matrix, dense

MIN_VOCABULARY = 50
OTHER_SIZE = 0.1  # of a column beside the words, which would otherwise outweigh a whole text


@dataclass(frozen=True, eq=False)
class BagOfWords:
    """The mask `is_word` (d,), and each word's `idf` (d,), or None if the rows are weighted."""

    is_word: Array
    idf: Array | None = None

    @classmethod
    def find(cls, X: Matrix, weights: Array, scaling: Scaling, *, reweigh: bool) -> Self | None:
        """The words in `X`, which is standardised, if most of its columns look like words.

        Those are mostly zero, and never negative.
        """
        if X.shape[1] < MIN_VOCABULARY:
            return None
        is_centred = (scaling.center != 0) & sparse.issparse(X)  # only if it has few zeros
        X = X if sparse.issparse(X) else sparse.csr_array(X + scaling.center / scaling.scale)
        stored, total = np.repeat(weights, np.diff(X.indptr)), weights.sum()
        raw = X.data * scaling.scale[X.indices]
        n_rows, n_negative, n_fractions = (
            np.bincount(X.indices, stored * holds, X.shape[1])
            for holds in (raw != 0, raw < 0, np.abs(raw - raw.round()) > 1e-6)
        )
        # A stop word is in most rows, but is a count, unlike a price, and can be 0, unlike a year.
        is_rare, is_count = n_rows < total / 2, (n_fractions == 0) & (n_rows < total * (1 - 1e-9))
        is_word = (is_rare | is_count) & (n_negative == 0) & ~is_centred
        if (is_word & is_rare).mean() <= 0.5:
            return None
        half = n_rows[is_word].sum() / 2
        if not reweigh:
            return cls(np.ones_like(is_word))
        is_weighted = is_word & (scaling.scale == 1)  # the encoder leaves unit rows unscaled
        if n_fractions[is_weighted].sum() > half:
            return cls(is_weighted & ((n_fractions > 0) | (n_rows == 0)))
        if n_fractions[is_word].sum() > half:  # weighted, but not normalised
            return cls(is_word, np.ones(len(is_word)))
        return cls(is_word, inverse_document_frequency(n_rows, total))

    def scaling(self, original: Scaling) -> Scaling:
        """What leads from the result of `weigh` to that of `standardized`."""
        scale = np.where(self.is_word, 1.0, original.scale / OTHER_SIZE)
        return Scaling(original.fill, original.center * ~self.is_word, scale)

    def standardized(self, X: Matrix, original: Scaling) -> sparse.csr_array:
        """The matrix to fit on, from `X` as the `original` scaling standardised it."""
        if (shifts := self.is_word * original.center / original.scale).any():
            X = dense(X) + shifts
        X = sparse.csr_array(X)
        values = X.data * np.where(self.is_word, original.scale, OTHER_SIZE)[X.indices]
        return self.weigh(sparse.csr_array((values, X.indices, X.indptr), X.shape))

    def weigh(self, X: Matrix) -> Matrix:
        """`X` in raw units, with its words weighted."""
        if self.idf is None:
            return X
        X = X if sparse.issparse(X) else sparse.csr_array(X)
        is_word, rows = self.is_word[X.indices], np.arange(X.shape[0]).repeat(np.diff(X.indptr))
        values = np.copysign(np.log1p(np.abs(X.data)), X.data) * self.idf[X.indices] * is_word
        lengths = np.sqrt(np.bincount(rows, values**2, X.shape[0]))
        values /= np.maximum(lengths, 1e-300)[rows]
        return sparse.csr_array((np.where(is_word, values, X.data), X.indices, X.indptr), X.shape)


def inverse_document_frequency(n_rows: Array, total: float) -> Array:
    """(d,): smoothed, for words that are each in `n_rows` of the `total`."""
    return np.log((1 + total) / (1 + n_rows)) + 1
