"""Free text as TF-IDF (Salton and Buckley 1988), over words, marks, their pairs, and stems.

A term that a document holds c times, and that d of the n training documents hold, has the value
``(1 + log c) (1 + log((1 + n) / (1 + d)))``. A pair counts half, as its words count too.
Each document is then scaled to length 1.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from scipy import sparse

from mtgraph.data.parsing.text import MISSING, UNSPACED_LETTERS
from mtgraph.rows import Array

MAX_CHARACTERS = 100_000  # of one document
MAX_WORD_LENGTH = 50
MAX_TERMS = 100_000
STEM_LENGTH = 5  # truncation: a stemmer that needs no language
PAIR_WEIGHT = 0.5
MAX_CORPUS = 20_000_000  # characters; the terms of a larger corpus are chosen from a sample
MIN_DOCUMENTS = 2  # a term of one document predicts nothing, and may be private


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The `terms` of one column of text, and `weights` by their rarity."""

    column: int
    terms: tuple[str, ...]
    weights: Array

    def __post_init__(self) -> None:
        if self.weights.shape != (len(self.terms),):
            raise ValueError("A vocabulary needs one weight for each term.")

    def __call__(self, cells: Any) -> sparse.csr_array:
        """(n, terms): the TF-IDF of each cell. A missing one has no words."""
        if not self.terms:
            return sparse.csr_array((len(cells), 0))
        counts = self._counts(documents(cells))
        values = (1 + np.log(counts.data)) * self.weights[counts.indices]
        rows = np.repeat(np.arange(len(cells)), np.diff(counts.indptr))
        values /= np.sqrt(np.bincount(rows, values**2))[rows]
        return sparse.csr_array((values, counts.indices, counts.indptr), counts.shape)

    @cached_property
    def stems(self) -> Array:
        """(terms,): the position of each word's stem, or -1 if it has none among the terms."""
        is_word = [len(t) >= STEM_LENGTH and " " not in t and t[-1] != "*" for t in self.terms]
        return np.where(is_word, pd.Index(self.terms).get_indexer([*map(_stem, self.terms)]), -1)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {term: place for place, term in enumerate(self.terms)}

    def _counts(self, texts: list[str]) -> sparse.csr_array:
        places = self._places
        found = [[places[term] for term in terms_of(text) if term in places] for text in texts]
        starts = np.cumsum([0, *map(len, found)], dtype=np.int32)
        columns = np.fromiter(chain.from_iterable(found), np.int32, starts[-1])
        shape = len(texts), len(self.terms)
        counts = sparse.csr_array((np.ones(len(columns)), columns, starts), shape)
        counts.sum_duplicates()
        return counts


def fit_vocabulary(column: int, cells: Any) -> Vocabulary:
    """The `MAX_TERMS` commonest terms among those that several of the `cells` hold."""
    texts = documents(cells)
    size = sum(map(len, texts))
    if size > MAX_CORPUS:
        share = MAX_CORPUS / size
        texts = pd.Series(texts).sample(frac=share, random_state=0).tolist()
    counter = sklearn.feature_extraction.text.CountVectorizer(
        analyzer=terms_of, binary=True, min_df=MIN_DOCUMENTS, max_features=MAX_TERMS
    )
    try:
        n_documents = np.bincount(counter.fit_transform(texts).indices)
    except ValueError:  # no term is left
        return Vocabulary(column, (), np.zeros(0))
    terms = counter.get_feature_names_out()
    is_pair = np.array([" " in term for term in terms])
    weights = (1 + np.log((1 + len(texts)) / (1 + n_documents))) * np.where(is_pair, PAIR_WEIGHT, 1)
    # A stem that only one word has says nothing more than that word.
    frequency = dict(zip(terms[~is_pair], n_documents[~is_pair], strict=True))
    redundant = {
        stem
        for word, count in frequency.items()
        if len(word) >= STEM_LENGTH
        and (stem := _stem(word)) != word
        and frequency.get(stem) == count
    }
    kept = np.array([term not in redundant for term in terms])
    return Vocabulary(column, tuple(terms[kept]), weights[kept])


def documents(cells: Any) -> list[str]:
    """The part of each cell that is read."""
    texts = (cell if isinstance(cell, str) else _as_text(cell) for cell in np.asarray(cells, "O"))
    return ["" if text.strip() in MISSING else text[:MAX_CHARACTERS] for text in texts]


def terms_of(document: str) -> list[str]:
    """Tokens, stems, and pairs, with ^ for the start. Saved vocabularies rely on these rules.

    >>> terms_of("Many THANKS!")
    ['many', 'thanks', '!', 'thank*', '^ many', 'many thanks', 'thanks !']
    """
    plain = unicodedata.normalize("NFKC", document).casefold()
    tokens = _token_pattern().findall(plain.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
    stems = [_stem(token) for token in tokens if len(token) >= STEM_LENGTH]
    return [*tokens, *stems, *map(" ".join, pairwise(["^", *tokens]))]


def _stem(word: str) -> str:
    return f"{word[:STEM_LENGTH]}*"


@cache
def _token_pattern() -> re.Pattern[str]:
    r"""A letter of a script that has no spaces, or a word, or any other single character.

    ``\w`` lacks the combining marks, and alone would cut a Hindi or Tamil word at each vowel.
    """
    marks = "".join(c for c in map(chr, range(0x300, 0x2000)) if unicodedata.category(c)[0] == "M")
    letters = rf"(?:[^\W{UNSPACED_LETTERS}]|[{marks}]){{1,{MAX_WORD_LENGTH}}}"
    return re.compile(rf"[{UNSPACED_LETTERS}][{marks}]{{0,3}}|{letters}(?:'{letters})?|\S")


def _as_text(cell: Any) -> str:
    if pd.api.types.is_list_like(cell) or isinstance(cell, bytes):
        raise TypeError(f"A cell of free text must be a string, not {type(cell).__name__}.")
    return "" if pd.isna(cell) else str(cell)
