import errno
import json
import shutil
from pathlib import Path

import pytest

from latentwatch.errors import LatentwatchError
from latentwatch.io.atomic import write_atomic
from latentwatch.io.outputs import OutputFiles, match_json

MATCHERS = {"data.json": match_json("rows"), "page.txt": lambda path: path.read_text().startswith("page")}


def write_version(directory, version, names=MATCHERS):
    contents = {"data.json": json.dumps({"format": 1, "rows": version}), "page.txt": f"page\n{version}\n"}
    with OutputFiles(directory, MATCHERS).replace_files() as staging:
        for name in names:
            write_atomic(staging / name, contents[name])


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_own_files_are_replaced_and_other_files_are_kept(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for version in range(12):
        write_version(tmp_path, version)
    assert (tmp_path / "page.txt").read_text() == "page\n11\n"
    assert set(read_directory(tmp_path)) == {*MATCHERS, "notes.txt", ".data.json.checksums"}


@pytest.mark.parametrize("content", [b"[1]", b'{"rows": 1}', b"\xff\x00", b"{"])
def test_a_foreign_file_is_refused(tmp_path, content):
    (tmp_path / "data.json").write_bytes(content)
    with pytest.raises(LatentwatchError, match=r"data\.json exists and was not written by this command"):
        write_version(tmp_path, 1)
    assert read_directory(tmp_path) == {"data.json": content}


def test_an_edited_file_is_refused_until_it_is_deleted(tmp_path):
    write_version(tmp_path, 1)
    (tmp_path / "page.txt").write_text("page\n1\nmy note\n")
    expected = read_directory(tmp_path)
    with pytest.raises(LatentwatchError, match=r"page\.txt was edited"):
        write_version(tmp_path, 2)
    assert read_directory(tmp_path) == expected
    (tmp_path / "page.txt").unlink()
    write_version(tmp_path, 2)


def test_a_file_that_appears_during_rendering_is_kept(tmp_path):
    with pytest.raises(LatentwatchError, match=r"page\.txt"), OutputFiles(tmp_path, MATCHERS).replace_files():
        (tmp_path / "page.txt").write_text("mine")
    assert read_directory(tmp_path) == {"page.txt": b"mine"}


@pytest.mark.parametrize(
    "change",
    [
        lambda directory: (directory / ".data.json.checksums").unlink(),
        lambda directory: (directory / ".data.json.checksums").write_text("<<<<<<< HEAD"),
        lambda directory: (directory / "page.txt").write_bytes(b"page\r\n2\r\n"),
        lambda directory: (directory / "page.txt").write_text("page\n1\n"),
        lambda directory: (directory / "page.txt").write_text(""),
        lambda directory: (directory / ".data.json.staging-killed" / "new").mkdir(parents=True),
    ],
    ids=["no checksums", "damaged checksums", "CRLF", "restored version", "empty file", "killed writer"],
)
def test_changes_that_are_not_edits_do_not_block_a_copy(tmp_path, change):
    write_version(tmp_path / "original", 1)
    write_version(tmp_path / "original", 2)
    directory = shutil.copytree(tmp_path / "original", tmp_path / "copy")
    change(directory)
    write_version(directory, 3)
    assert read_directory(directory)["page.txt"] == b"page\n3\n"
    assert len(read_directory(directory)) == 3


def test_an_output_that_is_no_longer_written_is_deleted(tmp_path):
    write_version(tmp_path, 1)
    write_version(tmp_path, 2, ["data.json"])
    assert not (tmp_path / "page.txt").exists()


def test_links_directories_and_unusable_parents_are_refused(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "absent")
    (tmp_path / "directory").mkdir()
    (tmp_path / "file").write_text("mine")
    for name in ("link", "directory"):
        with pytest.raises(LatentwatchError, match="not a regular file"):
            OutputFiles(tmp_path, {name: lambda path: True}).check_replaceable()
    with pytest.raises(LatentwatchError, match="file is not a writable directory"):
        OutputFiles(tmp_path / "file" / "board", MATCHERS).check_replaceable()


# Two renames stage the files, and six move them and the checksum file out and in.
@pytest.mark.parametrize("failing_index", range(8))
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_at_any_step_leaves_the_previous_set(tmp_path, monkeypatch, failing_index, error):
    write_version(tmp_path, 1)
    expected, replace, call_indices = read_directory(tmp_path), Path.replace, iter(range(100))

    def replace_or_fail(source, target):
        if next(call_indices) == failing_index:
            raise error
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    with pytest.raises((LatentwatchError, KeyboardInterrupt)) as raised:
        write_version(tmp_path, 2)
    assert raised.type is KeyboardInterrupt or f"{tmp_path}: No space left" in str(raised.value)
    assert read_directory(tmp_path) == expected
