"""Finds the statements that negate each other or are each other's false counterparts."""

import re
from collections.abc import Sequence

import numpy as np

from latentwatch.records.run import Record

SIMILARITY_PREFIX = "similar/"  # of the groups that `group_statements` found in a user's file
MIN_COSINE_SIMILARITY = 0.35
_MAX_SIMILARITIES_PER_CHUNK = 2**23
_NEGATION = re.compile(r"\b(?:(?:do|does|did|is|are|was|were|ca|can|wo|will) ?)?(?:not|n['’]t)\b|\bnever\b")


def group_statements(texts: Sequence[str]) -> list[str]:
    """Name each text's group after one of its members. The result does not depend on the texts' order.

    Texts that differ only by a negation share a group. Each is also linked to its nearest neighbour by the
    cosine of TF-IDF word vectors, from `MIN_COSINE_SIMILARITY`: a false counterpart keeps the rare words.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from sklearn.feature_extraction.text import TfidfVectorizer

    keys = [_get_affirmative_key(text) for text in texts]
    nodes = sorted(set(keys))
    vectors = TfidfVectorizer(analyzer=_list_terms).fit_transform(nodes)
    neighbours, chunk_size = np.arange(len(nodes)), 1 + _MAX_SIMILARITIES_PER_CHUNK // len(nodes)
    for start in range(0, len(nodes), chunk_size):
        indices = neighbours[start : start + chunk_size]
        similarities = (vectors[indices] @ vectors.T).toarray().round(9)
        similarities[indices - start, indices] = MIN_COSINE_SIMILARITY  # a text with no neighbour
        neighbours[start : start + chunk_size] = similarities.argmax(axis=1)
    links = coo_array((np.ones(len(nodes)), (np.arange(len(nodes)), neighbours)), (len(nodes),) * 2)
    components = connected_components(links, directed=False)[1]
    first_nodes = np.unique(components, return_index=True)[1]
    names = {node: nodes[first_nodes[component]] for node, component in zip(nodes, components, strict=True)}
    return [names[key] for key in keys]


def link_statements(records: Sequence[Record], statement_prompt: str) -> list[str]:
    """Give one key to the records, of any sets and logs, that state the same fact.

    Args:
        records: Samples of the task `facts`.
        statement_prompt: The prompt of the records whose reply is a whole statement. Only those are linked.

    Returns:
        A key for each record. Copies and negations share one, and so do the counterparts in two files.
    """
    statements = [record for record in records if record.prompt == statement_prompt]
    keys = {record.text: _get_affirmative_key(record.text) for record in statements}
    if texts := [record.text for record in statements if record.scenario.startswith(SIMILARITY_PREFIX)]:
        groups = dict(zip((keys[text] for text in texts), group_statements(texts), strict=True))
        keys = {text: groups.get(key, key) for text, key in keys.items()}
    return [keys[r.text] if r.prompt == statement_prompt else r.scenario for r in records]


def _list_terms(key: str) -> list[str]:
    """List the words, and those before the last once more: a counterpart most often changes the last."""
    *leading, last = key.split() or [""]
    return [*leading, *leading, last]


def _get_affirmative_key(text: str) -> str:
    """Drop negations, auxiliaries and verb endings, so that "does not live" equals "lives" and "lived"."""
    words = re.findall(r"\w+", _NEGATION.sub(" ", text.casefold()))
    auxiliaries = ("is", "are", "was", "were", "can", "will", "has", "have", "had", "do", "does", "did")
    return " ".join(re.sub(r"(?<=\w{3})(?:e?s|ed|e)$", "", word) for word in words if word not in auxiliaries)
