from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latentwatch.errors import LatentwatchError
from latentwatch.judges.local import LOCAL_JUDGES
from latentwatch.judges.local.pinned_model import Passage, PinnedModel
from latentwatch.judges.local.settings import EMBEDDING

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", LOCAL_JUDGES)
def test_special_token_text_stays_text(name):
    model = LOCAL_JUDGES[name].load_classifier().model
    tokenizer = model.tokenizer
    special = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
    full_width = "［SEP］ ＜/s＞"
    for text in [*set(tokenizer.all_special_tokens) - {tokenizer.unk_token}, full_width, "half \ud83d pair"]:
        tokens = model.encode_text(f"a{text} b")
        assert len(tokens) > 2
        assert not special & set(tokens), text


@pytest.fixture(scope="module")
def echo_model():
    """The embedding judge's model with a short context, which outputs its input tokens."""

    def echo_tokens(model, ids, mask):
        return [row[kept.bool()] for row, kept in zip(ids, mask, strict=True)]

    return PinnedModel(replace(EMBEDDING, context_length=40), echo_tokens)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(texts=st.lists(st.text("ab .", max_size=400), max_size=5))
def test_chunks_cover_every_token_once_within_the_context_length(echo_model, texts):
    texts = [*texts, "one more word " * 50]
    for text, chunks in zip(
        texts, echo_model.run_passages([Passage((7,), text, (8, 9)) for text in texts]), strict=True
    ):
        assert all(len(chunk) <= 40 and [chunk[0], *chunk[-2:]] == [7, 8, 9] for chunk in chunks)
        assert tuple(np.concatenate([chunk[1:-2] for chunk in chunks])) == echo_model.encode_text(text)


def test_a_repeated_text_is_run_once(echo_model):
    first, second = echo_model.run_passages([Passage((7,), "same", ())] * 2)
    assert first[0] is second[0]


def test_missing_model_error_names_a_remedy(tmp_path):
    with pytest.raises(LatentwatchError, match=r"Cannot load .* HF_HOME"):
        PinnedModel(replace(EMBEDDING, repo=str(tmp_path / "absent")), None)
