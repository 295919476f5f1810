import shutil
import sys
from pathlib import Path

import pytest

from latentwatch.errors import LatentwatchError
from latentwatch.registry.plugins import PluginRegistry, import_file
from latentwatch.registry.sources import list_source_files

REGISTRY = PluginRegistry("widget", lambda value: getattr(value, "widget", None), "a widget name", "widgets")
WIDGET = "class {0}:\n    widget = {0!r}\n    def __init__(self, text: str = '', count=0): ...\n"


@pytest.fixture(autouse=True)
def isolated_imports(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    yield
    sys.modules.pop("widget_module", None)


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def test_file_imports_its_siblings_and_shadows_no_module():
    write_files({"a/widget_module.py": "VALUE = 3", "a/shutil.py": "from widget_module import VALUE"})
    assert import_file(Path("a/shutil.py")).VALUE == 3
    assert sys.modules["shutil"] is shutil


def test_file_gives_the_plugins_that_it_defines_and_not_those_that_it_imports():
    source = "from widget_module import other\n" + WIDGET.format("a") + WIDGET.format("b") + "alias = a"
    write_files({"widget_module.py": WIDGET.format("other"), "mine.py": source})
    assert list(REGISTRY.load("mine.py")) == ["a", "b"]
    with pytest.raises(LatentwatchError, match="must hold one widget, got a, b"):
        REGISTRY.load_one("mine.py")


def test_spec_is_absolute_and_parameters_follow_the_annotations(tmp_path):
    write_files({"mine.py": WIDGET.format("a")})
    source = REGISTRY.find("mine.py:text=007,count=[1,2]")
    assert source.spec == f"{tmp_path / 'mine.py'}:text=007,count=[1,2]"
    assert source.parse_parameters(source.load()["a"]) == {"text": "007", "count": [1, 2]}


def test_entry_points_are_found_by_name():
    entry_points = "[widgets]\ngood = widget_module:good\nbad = os:getcwd\n"
    write_files(
        {"w-1.dist-info/METADATA": "Name: w\nVersion: 1\n", "w-1.dist-info/entry_points.txt": entry_points}
    )
    write_files({"widget_module.py": WIDGET.format("good")})
    assert REGISTRY.list_names() == ["bad", "good"] and "widget_module" not in sys.modules
    widget = REGISTRY.load_one("good")
    assert widget.widget == "good"
    with pytest.raises(LatentwatchError, match=r"bad \(os:getcwd\) is not a widget"):
        REGISTRY.load("bad")
    with pytest.raises(LatentwatchError, match="The widgets are: bad, good"):
        REGISTRY.find("absent")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "has no widget"),
        (WIDGET.format("a") + "class b(a): ...", "two widgets named 'a'"),
        ("raise SystemExit(3)", "failed to import: SystemExit: 3"),
    ],
)
def test_invalid_file_is_a_one_line_error(source, message):
    write_files({"mine.py": source})
    with pytest.raises(LatentwatchError, match=message):
        REGISTRY.load("mine.py")


def test_source_files_follow_imports_but_exclude_installed_dependencies(tmp_path):
    main = "import json, dependency\ndef load():\n    from ..shared import VALUE"
    write_files(dict.fromkeys(["p/__init__.py", "p/q/__init__.py", "p/unused.py", "dependency.py"], ""))
    write_files({"p/q/main.py": main, "p/shared.py": "import p.q.main"})
    expected = [tmp_path / "p" / name for name in ("__init__.py", "q/__init__.py", "q/main.py", "shared.py")]
    assert list_source_files(Path("p/q/main.py")) == [tmp_path / "dependency.py", *expected]
    Path("p-1.dist-info").mkdir()
    assert list_source_files(Path("p/q/main.py")) == expected
