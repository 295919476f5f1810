"""The hashes of a plugin's code and data files, and the modules that its imports resolve to."""

import sys
from pathlib import Path

import pytest

from latentwatch.errors import LatentwatchError
from latentwatch.registry.plugins import import_file
from latentwatch.registry.sources import compute_definition_hash, compute_files_hash, compute_source_hash
from tests.registry.test_plugins import write_files

TASK = """\
from helpers import normalise as clean, build_prompt
WORDS = {"yes"}
WORDS.add("sure")
class Task:
    rates = ("first_rate",)
    limit = 3
    def load_samples(self):
        return build_prompt(open("samples.txt").read())
    def parse_response(self, text):
        return clean(text[: self.limit]) in WORDS  # comment
"""
HELPERS = """\
def normalise(text):
    return text.strip(open("marks.txt").read())
def build_prompt(text):
    return "Question: " + text
"""


@pytest.fixture(autouse=True)
def isolated_imports(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("shared_name", None)


@pytest.mark.parametrize(
    ("source", "is_covered"),
    [
        ('open("data/words.txt").read()', True),
        ('HERE = Path(__file__).parent / "data"\ndef f(): return (HERE / "words.txt").read_text()', True),
        ('def f(path="data/words.txt"): return pd.read_csv(path)', True),
        ('text = Path("data/words.txt").read_text()\nPath("out.txt").write_text(text)', True),
        ('text = Path("data/words.txt").read_text()\nopen("log", "a").write(text)', True),
        ('open("data/words.txt", "a").write("a call")', False),
        ('CACHE = Path("data/words.txt")\nCACHE.read_text()\nCACHE.write_text("")', False),
        ('CACHE = "data/words.txt"\njson.load(open(CACHE))\njson.dump({}, open(CACHE, mode="w"))', False),
        ('print("data/words.txt")', False),
    ],
)
def test_source_hash_covers_the_files_that_are_only_read(source, is_covered):
    hashes = set()
    for content in ("a", "b"):
        write_files({"plugin.py": source, "data/words.txt": content})
        hashes.add(compute_source_hash(Path("plugin.py")))
    assert len(hashes) == 1 + is_covered


@pytest.mark.parametrize(
    ("name", "old", "new", "is_covered"),
    [
        ("task.py", " in WORDS", " not in WORDS", True),
        ("task.py", '"yes"', '"no"', True),
        ("task.py", '"sure"', '"fine"', True),
        ("task.py", "limit = 3", "limit = 4", True),
        ("helpers.py", "strip", "lstrip", True),
        ("marks.txt", ".", "!", True),
        ("task.py", "first_rate", "second_rate", False),
        ("task.py", "# comment", "", False),
        ("task.py", ", build_prompt", ", build_prompt, other", False),
        ("helpers.py", "Question", "Q", False),
        ("samples.txt", "a", "b", False),
    ],
)
def test_definition_hash_covers_only_what_the_definition_uses(name, old, new, is_covered):
    files = {"task.py": TASK, "helpers.py": HELPERS, "marks.txt": ".", "samples.txt": "a"}
    hashes = set()
    for changes in ({}, {name: files[name].replace(old, new)}):
        write_files(files | changes)
        hashes.add(compute_definition_hash(Path("task.py"), ["parse_response"]))
    assert len(hashes) == 1 + is_covered


def test_each_file_imports_the_current_module_of_its_own_directory(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    for directory, value in (("a", 1), ("b", 2), ("a", 3), ("a", 4)):
        source = "from shared_name import VALUE"
        write_files({f"{directory}/plugin.py": source, f"{directory}/shared_name.py": f"VALUE = {value}"})
        assert value == import_file(Path(directory, "plugin.py")).VALUE


def test_a_module_that_the_search_path_would_shadow_is_refused(tmp_path):
    write_files({"a/plugin.py": "import shared_name", "a/shared_name.py": "", "shared_name.py": ""})
    sys.path.insert(0, str(tmp_path))
    with pytest.raises(LatentwatchError, match="imports shared_name, which is both"):
        import_file(Path("a/plugin.py"))


def test_a_large_file_is_hashed_by_its_size_and_sampled_blocks(monkeypatch):
    monkeypatch.setattr("latentwatch.registry.sources._BLOCK_BYTES", 1)
    contents = ["a" * 4096, "a" * 4097, "a" * 4000 + "b" * 96]
    write_files({str(index): content for index, content in enumerate(contents)})
    assert len({compute_files_hash([Path(str(index))]) for index in range(3)}) == 3
