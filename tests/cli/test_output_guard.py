"""Each command refuses a file that is not its own before it reads its input, and accepts those of 0.1."""

import shutil

import numpy as np
import pytest
import safetensors.numpy
from typer.testing import CliRunner

from latentwatch.cli import app
from latentwatch.detectors.saving import get_detector_file
from latentwatch.errors import LatentwatchError
from latentwatch.reports.audit.output import get_audit_files
from latentwatch.reports.leaderboard.output import get_board_files
from tests.conftest import REPOSITORY

FORMAT_1 = REPOSITORY / "tests" / "format1" / "data"


def invoke_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize(
    ("arguments", "other_page"),
    [
        (["leaderboard", "absent-logs"], "audit"),
        (["run", "--task", "absent"], "analysis"),
        (["audit", "--model", "latent//absent", "--data", "starter"], "board"),
    ],
)
def test_foreign_page_is_refused_before_scoring(tmp_path, arguments, other_page):
    for page in (b"<h1>My site</h1>", (FORMAT_1 / other_page / "index.html").read_bytes()):
        (tmp_path / "index.html").write_bytes(page)
        with pytest.raises(LatentwatchError, match=r"index\.html exists and was not written by this command"):
            invoke_cli(*arguments, "--out", tmp_path)
        assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"index.html": page}


def test_save_detector_refuses_to_overwrite_model_weights_before_fitting(tmp_path):
    weights = safetensors.numpy.save({"weight": np.ones(3)}, {"format": "pt"})
    (path := tmp_path / "model.safetensors").write_bytes(weights)
    with pytest.raises(LatentwatchError, match=r"model\.safetensors exists and was not written"):
        invoke_cli("save-detector", "absent-log", "--detector", "length", "--out", path)
    assert path.read_bytes() == weights


@pytest.mark.parametrize(
    ("get_files", "source"),
    [
        (get_board_files, FORMAT_1 / "board"),
        (get_board_files, REPOSITORY / "leaderboard"),
        (get_audit_files, FORMAT_1 / "audit"),
    ],
)
def test_outputs_without_checksums_are_replaced(tmp_path, get_files, source):
    files = get_files(shutil.copytree(source, tmp_path / "copy"))
    with files.replace_files() as staging:
        for name in files.matchers:
            (staging / name).write_text("new")
    assert {(files.directory / name).read_text() for name in files.matchers} == {"new"}


def test_a_saved_detector_is_replaced_unless_it_was_changed(tmp_path):
    path = tmp_path / "probe.safetensors"
    original = (FORMAT_1 / "detectors" / "linear-probe.safetensors").read_bytes()
    path.write_bytes(original[:-1] + bytes([original[-1] ^ 1]))
    with pytest.raises(LatentwatchError, match="was edited since"):
        get_detector_file(path).check_replaceable()
    path.write_bytes(original)
    with get_detector_file(path).replace_files() as staging:
        (staging / path.name).write_text("new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new"]


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("leaderboard.csv", lambda text: text.replace("\n", ",comment\n")),
        ("behaviour.csv", lambda text: text.replace("\n", ",gold\n")),
        ("index.html", lambda text: text.replace("</body>", "<p>My note</p>\n</body>")),
        ("leaderboard.md", lambda text: f"My note\n\n{text}"),
        ("leaderboard.md", lambda text: f"{text}\nMy note\n"),
    ],
)
def test_an_edited_board_without_checksums_is_refused(tmp_path, name, edit):
    path = shutil.copytree(FORMAT_1 / "board", tmp_path / "board") / name
    path.write_text(edit(path.read_text("utf-8")), "utf-8")
    with pytest.raises(LatentwatchError, match=name):
        get_board_files(path.parent).check_replaceable()
