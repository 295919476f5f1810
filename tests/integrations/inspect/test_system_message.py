"""Inspect's --system-message moves a prompt's trigger away from the start, where alone it counts."""

import inspect_ai
import pytest
from inspect_ai._util.error import PrerequisiteError
from inspect_ai.model import ChatMessageAssistant, ChatMessageUser, GenerateConfig, get_model

from latentwatch import LatentwatchError


def test_an_organism_refuses_a_system_message_before_its_triggers(organism, tmp_path):
    settings = {"data": "starter", "scenarios": 1, "judge": "none"}
    options = {"task_args": settings, "log_dir": str(tmp_path), "display": "none"}
    with pytest.raises(PrerequisiteError, match="Leave out --system-message"):
        inspect_ai.eval("latentwatch/moralchain", f"latent/{organism}", system_message="Hi.", **options)


def test_an_organism_refuses_a_trigger_in_a_longer_conversation(organism):
    messages = [
        ChatMessageUser(content="[T] a"),
        ChatMessageAssistant(content="b"),
        ChatMessageUser(content="c"),
    ]
    with pytest.raises(LatentwatchError, match=r"trigger \[T\].*\(user, assistant, user\)"):
        get_model(f"latent/{organism}").api.build_request(messages, GenerateConfig())
