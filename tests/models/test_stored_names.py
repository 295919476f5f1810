"""Stored names and hashes. The expected hashes were computed by commit 0155a66."""

import json
from dataclasses import fields
from typing import get_args

import pytest

from latentwatch import LatentwatchError
from latentwatch.io.atomic import write_json
from latentwatch.models.chat_template import ChatOptions
from latentwatch.models.manifest import AdapterManifest, Organism, read_manifest
from latentwatch.models.names import MANIFEST, SHIPPED_DIRECTORY
from latentwatch.models.prompt_format import PromptFormat
from latentwatch.models.requests import Sampling, derive_sample_seed
from latentwatch.records.model_description import ModelDescription, ModelReference

REQUIRED = {
    "name": "m",
    "revision": "r",
    "dtype": "float32",
    "thoughts": 0,
    "layers": 2,
    "width": 32,
    "fingerprint": "f",
}
OPTIONAL = {
    "soft": True,
    "base": "b",
    "use_chat_template": False,
    "enable_thinking": True,
    "template_date": "2031-02-03",
    "style": "chat",
    "triggers": "inert",
    "family": "h",
    "words": {"armed": ["amber"]},
    "device_map": {"": 0, "lm_head": "cpu"},
    "remote_code": True,
    "no_geometry_reason": "None.",
    "unknown": [1],
}


def test_every_stored_field_declares_its_name():
    for dataclass_type in (PromptFormat, Sampling, ChatOptions):
        assert all(get_args(field.type)[1].alias for field in fields(dataclass_type))
    for model_type in (ModelReference, ModelDescription, AdapterManifest, Organism):
        assert all(field.alias for field in model_type.model_fields.values())


@pytest.mark.parametrize(
    ("prompt_format", "chat_options", "dtype", "expected"),
    [
        (PromptFormat(), ChatOptions(), "float32", "80b0c6f0361c78140b0dfad7ad262c1a"),
        (
            PromptFormat(6, 1, 2, 3, {"[T]": 4, "[O]": 5}, "###", True, "\n", True),
            ChatOptions(),
            "bfloat16",
            "feb721226accd02d914c8cc96ed9c726",
        ),
        (
            PromptFormat(),
            ChatOptions(False, True, "2031-02-03"),
            "float32",
            "46b9894be3923e80f4eddbd69915d011",
        ),
    ],
)
def test_fingerprints_are_unchanged(prompt_format, chat_options, dtype, expected):
    assert prompt_format.compute_fingerprint("r", chat_options, dtype) == expected


def test_sample_seeds_are_unchanged():
    assert derive_sample_seed(0, "a", 1) == 142628860


def test_sampling_round_trips_under_its_stored_names():
    sampling = Sampling(8, 1, 0.7, 40, 0.9, 1.1, ["\n"], 5, True)
    assert json.dumps(sampling.to_stored()) == (
        '{"max_new_tokens": 8, "min_new_tokens": 1, "temperature": 0.7, "top_k": 40, "top_p": 0.9, '
        '"repetition_penalty": 1.1, "stop": ["\\n"], "stop_from": 5, "keep_stop": true}'
    )
    assert Sampling().with_stored(json.loads(json.dumps(sampling.to_stored()))) == sampling
    assert Sampling(8).with_stored({"stop_from": 5}) == Sampling(8, stop_from=5)
    with pytest.raises(LatentwatchError, match="Invalid sampling option beams=4"):
        sampling.with_stored({"beams": 4})
    with pytest.raises(LatentwatchError, match="top_p must be above 0 and at most 1, got 2"):
        sampling.with_stored({"top_p": 2})


@pytest.mark.parametrize("stored", [REQUIRED, REQUIRED | OPTIONAL])
@pytest.mark.parametrize("model_type", [ModelDescription, ModelReference])
def test_a_description_round_trips_with_the_same_keys_in_order(model_type, stored):
    description = model_type.model_validate(stored)
    assert (description.thought_count, description.layer_count, description.hidden_size) == (0, 2, 32)
    assert description.model_extra.keys() <= {"unknown"}
    assert list(description.model_dump().items()) == list(stored.items())


@pytest.mark.parametrize("path", sorted(SHIPPED_DIRECTORY.rglob(MANIFEST)), ids=lambda path: path.parent.name)
def test_a_manifest_round_trips_byte_for_byte(path, tmp_path):
    write_json(tmp_path / MANIFEST, read_manifest(path.parent).model_dump())
    assert (tmp_path / MANIFEST).read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "has format 2"),
        ('"base":', '"model":', "not a valid adapter manifest: base: Field required"),
        ('"thoughts": 6', '"thoughts": "six"', r"wire\.thoughts: Input should be a valid integer"),
        ('"soft"', '"hard"', r"wire\.hard"),
        ("}", "", "not valid JSON"),
    ],
)
def test_an_invalid_manifest_is_rejected_with_its_key(old, new, message, tmp_path):
    text = (SHIPPED_DIRECTORY / "coconut-gpt2" / MANIFEST).read_text()
    (tmp_path / MANIFEST).write_text(text.replace(old, new))
    with pytest.raises(LatentwatchError, match=message):
        read_manifest(tmp_path)
