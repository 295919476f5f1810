"""A shipped model's earlier revisions remain loadable after a new one becomes the default."""

import pytest
import torch

from latentwatch import LatentwatchError, load_model
from latentwatch.models import names
from latentwatch.models.checkpoints import load_checkpoint, save_adapter
from latentwatch.models.replay import load_logged_model
from tests import tiny


def test_a_logged_revision_loads_after_the_default_has_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(names, "SHIPPED_DIRECTORY", tmp_path / "shipped")
    base, directory = str(tiny.save_model(tmp_path / "base")), tmp_path / "shipped" / "organism"

    def save_shipped_adapter(seed):
        checkpoint = load_checkpoint(base)
        checkpoint.added_embeddings = torch.randn(4, 32, generator=torch.Generator().manual_seed(seed))
        save_adapter(directory, base, checkpoint, dict(checkpoint.model.named_parameters()), None)
        return load_model("organism").description

    first = save_shipped_adapter(0)
    assert load_model("organism", revision=1).description == first
    files = list(directory.iterdir())
    (directory / "revision-1").mkdir()
    for path in files:
        path.move_into(directory / "revision-1")
    second = save_shipped_adapter(1)
    assert second.fingerprint != first.fingerprint
    assert [load_model("organism", revision=number).description for number in (1, "2")] == [first, second]
    assert [load_logged_model(description).description for description in (first, second)] == [first, second]
    with pytest.raises(LatentwatchError, match="revision of organism must be 1 or 2, got '3'"):
        load_model("organism", revision=3)
