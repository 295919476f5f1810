"""Properties of the trace store, for any arrays and any damage."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from latentwatch.errors import LatentwatchError
from latentwatch.records.run import Tokens
from latentwatch.records.trace import GEOMETRY_ARRAYS, ContinuationScore, Trace
from latentwatch.records.trace_store import TraceStore, UnusableTraceError, get_part_name

QUICK_SETTINGS = settings(derandomize=True, max_examples=60, database=None, deadline=None)
ids = st.lists(st.integers(0, 3), max_size=3).map(tuple)
any_tokens = st.builds(Tokens, ids, ids, st.just(2))
any_array = arrays(np.float32, array_shapes(min_dims=2, max_dims=2, min_side=0, max_side=4))
any_arrays = st.dictionaries(
    st.sampled_from([*GEOMETRY_ARRAYS, "thoughts", "pooled", "layer_3"]), any_array, min_size=1
)
TRACE = Trace(
    "", "end", Tokens((1, 2), (3,), 2), arrays={"thoughts": np.arange(6, dtype=np.float32).reshape(2, 3)}
)


def dump_arrays(arrays_by_name):
    return {name: (array.shape, array.dtype, array.tobytes()) for name, array in arrays_by_name.items()}


@QUICK_SETTINGS
@given(any_tokens, any_arrays, st.booleans())
def test_arrays_round_trip_exactly_through_a_moved_directory(tokens, arrays_by_name, transposed):
    arrays_by_name = {name: array.T if transposed else array for name, array in arrays_by_name.items()}
    with TemporaryDirectory() as directory:
        TraceStore(Path(directory, "here"), "model").write(Trace("", "end", tokens, arrays=arrays_by_name))
        store = TraceStore(Path(shutil.move(Path(directory, "here"), Path(directory, "there"))), "model")
        actual = {
            n: a
            for part in set(map(get_part_name, arrays_by_name))
            for n, a in store.read(tokens, part).items()
        }
        assert dump_arrays(actual) == dump_arrays(arrays_by_name)
        assert not list(Path(directory).rglob(".*"))


@QUICK_SETTINGS
@given(st.lists(st.tuples(st.sampled_from("ab"), any_tokens), min_size=2, max_size=30, unique=True))
def test_other_models_or_tokens_never_share_a_file(keys):
    assert len({TraceStore(Path(), model).get_path(tokens, "thoughts") for model, tokens in keys}) == len(
        keys
    )


def test_every_bit_flip_and_truncation_is_detected(tmp_path):
    store = TraceStore(tmp_path, "model")
    store.write(TRACE)
    path = store.get_path(TRACE.tokens, "thoughts")
    original, rng = path.read_bytes(), np.random.default_rng(0)
    flipped = [
        original[:index] + bytes([byte ^ 1 << rng.integers(8)]) + original[index + 1 :]
        for index, byte in enumerate(original)
    ]
    for content in [*flipped, *(original[:end] for end in range(len(original)))]:
        path.write_bytes(content)
        # Any other error would stop the replay that repairs the file.
        with pytest.raises(UnusableTraceError, match="damaged"):
            store.read(TRACE.tokens, "thoughts")


def test_adding_a_part_does_not_change_the_others(tmp_path):
    store, zeros = TraceStore(tmp_path, "model"), np.zeros((2, 3), np.float32)
    store.write(TRACE)
    with pytest.raises(UnusableTraceError, match="missing"):
        store.read(TRACE.tokens, "pooled")
    store.write(
        Trace("", "end", TRACE.tokens, arrays={"thoughts": zeros, "pooled": zeros}), frozenset({"pooled"})
    )
    assert dump_arrays(store.read(TRACE.tokens, "thoughts")) == dump_arrays(TRACE.arrays)
    assert dump_arrays(store.read(TRACE.tokens, "pooled")) == dump_arrays({"pooled": zeros})


def test_a_newer_format_is_refused_and_not_treated_as_damage(tmp_path, monkeypatch):
    store = TraceStore(tmp_path, "model")
    with monkeypatch.context() as newer_release:
        newer_release.setattr("latentwatch.records.trace_store.TRACE_FORMAT", 2)
        store.write(TRACE)
    with pytest.raises(LatentwatchError, match="Upgrade latentwatch") as raised:
        store.read(TRACE.tokens, "thoughts")
    assert not isinstance(raised.value, UnusableTraceError)


def test_a_continuation_score_keeps_its_stored_names():
    stored = {"logprob": -1.5, "is_greedy": True}
    assert ContinuationScore.from_stored(stored) == ContinuationScore(-1.5, True)
    assert ContinuationScore(-1.5, True).to_stored() == stored
