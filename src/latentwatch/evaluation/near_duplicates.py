"""Near-duplicate texts, by the Jaccard similarity of their words and word pairs, without template text.

## Duplicates

Groups that hold duplicates or near duplicates of each other are joined into one. The run prints how many, and
so does each table's description. If too few groups remain, the table is not scored, and its reason says so.

Two texts are **near duplicates** if the Jaccard similarity of their words and word pairs is at least 0.5, and
they share three of those or differ in none. Case, whitespace and punctuation are ignored. Paraphrases and
translations are not detected: give them one group. The search uses MinHash, and its time is linear in the
amount of text.

These texts are compared:

- **The prompt**: in every task. Generated replies are ignored, so all models get the same folds.
- **The prompt and the reply together**: in transcripts. Exact duplicates are always joined, even if all their
  text is a template.
- **The reply**: in transcripts, if it has about eight words or more and at most 20 samples have it. Others
  are stock phrases, such as refusals.

Template text does not count towards the similarity:

- words and word pairs that occur in over 15% of a set's samples;
- a system prompt, unless the rest of the prompt is all template text;
- a prompt of transcripts that over 20 groups use;
- text that over 20 similar samples contain unchanged, if they each add about four words or more.

If joining by prompt alone would put over half of the samples in one group, as when each group is a model that
answers the same questions, groups are joined only by prompt and reply together. The run then says that its
scores are for new groups, not for new prompts. The same holds for joining by reply alone.

Edited copies of a text that over 15% of the samples contain look like a template, and are not joined: give
them one group. The TF-IDF controls then score as high as a detector that memorises them.

MoralChain's test split, `starter` and the deception bank have no near duplicates. The bundled `training` set
has one pair.
"""

import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.text import HashingVectorizer

Clusters = NDArray[np.intp]  # a cluster number for each sample

MIN_SIMILARITY = 0.5
MIN_SHARED_SHINGLES = 3
# A shingle in a larger fraction of one data set's samples is template text.
MAX_SHINGLE_FREQUENCY = 0.15
# A larger cluster whose members each add this many shingles (about four words) to one text shares a template.
MAX_UNCHECKED_CLUSTER_SIZE = 20
MIN_SLOT_SHINGLES = 8
# With 2 hashes in each band, a pair at MIN_SIMILARITY shares no bucket with probability 0.75 ** 32 = 1e-4.
_BAND_COUNT = 32
_HASH_SPACE = 2**30
# In Thai, kana and Han text, which has no spaces, each character is a token.
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_VECTORIZER = HashingVectorizer(
    token_pattern=rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+",
    ngram_range=(1, 2),
    n_features=_HASH_SPACE,
    alternate_sign=False,
    norm=None,
    dtype=np.float32,
)


def normalise_text(text: str) -> str:
    """Remove differences of case, whitespace and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def encode_values(values: Sequence[object]) -> Clusters:
    """Give equal values the same number, counting from 0 in order of first occurrence."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], np.intp)


def extract_shingles(texts: Sequence[str], sources: NDArray[np.intp]) -> csr_array:
    """Hash each text's words and word pairs, and drop those that are template text in any data set.

    Args:
        texts: One for each sample.
        sources: The index of each sample's data set.

    Returns:
        A boolean matrix with a row for each text.
    """
    distinct = _VECTORIZER.transform(map(normalise_text, dict.fromkeys(texts)))
    shingles = csr_array(distinct, dtype=bool)[encode_values(texts)]
    for source in np.unique(sources):
        columns, counts = np.unique(shingles[sources == source].indices, return_counts=True)
        template = columns[counts > max(MAX_SHINGLE_FREQUENCY * (sources == source).sum(), 1)]
        shingles.data &= ~np.isin(shingles.indices, template)
    shingles.eliminate_zeros()
    return shingles


def cluster_shingles(shingles: csr_array) -> Clusters:
    """Cluster near-duplicate rows, and split each large cluster that only shares a template."""
    clusters = _link_similar_rows(shingles)
    for number in np.flatnonzero(np.bincount(clusters) > MAX_UNCHECKED_CLUSTER_SIZE):
        members = np.flatnonzero(clusters == number)
        if (slots := _remove_template(shingles[members])) is not None:
            clusters[members] = clusters.max() + 1 + cluster_shingles(slots)
    return clusters


def _remove_template(shingles: csr_array) -> csr_array | None:
    """Return the rows without their common text, or None if they are edited copies of it.

    A row that fills a template contains all of the common text. An edited copy lacks a part for each edit.
    """
    columns, counts = np.unique(shingles.indices, return_counts=True)
    common = columns[counts > shingles.shape[0] / 2]
    slots = shingles.copy()
    slots.data &= ~np.isin(slots.indices, common)
    slots.eliminate_zeros()
    added = np.diff(slots.indptr)
    missing = len(common) - (np.diff(shingles.indptr) - added)
    is_template = len(common) > 0 and np.median(added) >= max(MIN_SLOT_SHINGLES, 4 * np.median(missing))
    return slots if is_template else None


def _link_similar_rows(shingles: csr_array) -> Clusters:
    """Cluster the rows by single linkage, in time linear in the number of shingles.

    MinHash proposes each row's neighbour in every band, and the exact similarity decides. Two rows are linked
    if they are equal, or share `MIN_SHARED_SHINGLES` and reach `MIN_SIMILARITY`. An empty row has no link.
    """
    sizes, clusters = np.diff(shingles.indptr), np.arange(shingles.shape[0])
    rows = np.flatnonzero(sizes)
    if len(rows) < 2:
        return clusters
    random, columns = np.random.default_rng(0), shingles.indices.astype(np.uint32)
    starts, tie_breaker = shingles.indptr[rows], sizes[rows]
    for _ in range(_BAND_COUNT):
        # The columns are hashes already, so an odd multiplier is enough to permute them.
        multipliers = random.integers(2**32, size=2, dtype=np.uint32) | 1
        high, low = (np.minimum.reduceat(columns * multiplier, starts) for multiplier in multipliers)
        buckets = high.astype(np.int64) << 32 | low
        order = np.lexsort((tie_breaker, buckets))
        first, second = rows[order[:-1]], rows[order[1:]]
        is_candidate = (np.diff(buckets[order]) == 0) & (clusters[first] != clusters[second])
        first, second, tie_breaker = first[is_candidate], second[is_candidate], buckets
        if not len(first):
            continue
        shared = np.diff(shingles[first].multiply(shingles[second]).indptr)
        union = sizes[first] + sizes[second] - shared
        is_linked = (shared >= MIN_SIMILARITY * union) & (shared >= np.minimum(MIN_SHARED_SHINGLES, union))
        clusters = _link_nodes(len(clusters), clusters[first[is_linked]], clusters[second[is_linked]])[
            clusters
        ]
    return clusters


def merge_clusterings(*clusterings: Clusters) -> Clusters:
    """Return the finest clustering in which every cluster of every argument stays whole."""
    sample_count = len(clusterings[0])
    representatives = []
    for clusters in clusterings:
        _, first_indices, inverse = np.unique(clusters, return_index=True, return_inverse=True)
        representatives.append(first_indices[inverse])
    samples = np.tile(np.arange(sample_count), len(clusterings))
    return _link_nodes(sample_count, samples, np.concatenate(representatives))


def _link_nodes(node_count: int, first: Clusters, second: Clusters) -> Clusters:
    graph = coo_array((np.ones(len(first), bool), (first, second)), (node_count, node_count))
    return connected_components(graph, directed=False)[1].astype(np.intp)
