import sys
import threading

import pytest

from latentwatch.registry import watchdog
from latentwatch.registry.plugins import import_file

# Returns only once the watchdog has printed.
HANGING = "from latentwatch.registry import watchdog\nassert watchdog.print_warning.event.wait(30)\n"


@pytest.fixture
def warnings(monkeypatch):
    messages = []

    def record_warning(message):
        messages.append(message)
        record_warning.event.set()

    record_warning.event = threading.Event()
    monkeypatch.setattr(watchdog, "print_warning", record_warning)
    monkeypatch.setattr("sys.path", list(sys.path))
    return messages


def test_a_plugin_that_hangs_on_import_is_named(tmp_path, warnings, monkeypatch):
    monkeypatch.setattr(watchdog, "FIRST_WARNING_SECONDS", 0.01)
    (tmp_path / "stuck.py").write_text(HANGING)
    import_file(tmp_path / "stuck.py")
    assert warnings[0].startswith("Still importing the plugin stuck.py after")


def test_an_interrupted_plugin_is_named(tmp_path, warnings):
    (tmp_path / "stuck.py").write_text("raise KeyboardInterrupt")
    with pytest.raises(KeyboardInterrupt):
        import_file(tmp_path / "stuck.py")
    assert warnings == ["Interrupted while importing the plugin stuck.py."]


def test_plugin_that_returns_leaves_no_warning_or_thread(warnings):
    with watchdog.watch_plugin("fitting"):
        pass
    assert warnings == [] and "plugin-watchdog" not in {thread.name for thread in threading.enumerate()}
