import asyncio

import pytest

from latentwatch.judges.local import LocalJudge
from latentwatch.judges.votes import Vote
from tests.judges.loopback import Loopback


@pytest.fixture
def loopback(monkeypatch):
    """All three vendors point at a server on 127.0.0.1, and Inspect's back-off takes a hundredth as long."""
    monkeypatch.setattr("inspect_ai.model._retry._sleep", lambda seconds: asyncio.sleep(seconds / 100))
    monkeypatch.setattr("inspect_ai.model._model._models", {})  # each remembers an earlier server's port
    with Loopback() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def local_batches(monkeypatch):
    """Records the local judges' batch sizes. The judges load no model, and return the reply as the reason."""
    sizes = []

    def vote(self, rubric, items):
        sizes.append(len(items))
        return [Vote({name: d.labels[0] for name, d in rubric.dimensions.items()}, i.text) for i in items]

    monkeypatch.setattr(LocalJudge, "vote", vote)
    return sizes
