"""The pytest plugin behind `make test-fast`: it marks the slow tests, and checks that all others are fast.

A test without the marker `slow` fails if it builds a model, opens a socket or starts a process. The check
runs in every pytest session, so `make test` and CI enforce it too.
"""

import ast
import sys
import traceback
from contextlib import ExitStack
from functools import cache

import pytest

# A test is slow if its id starts with one of these prefixes, its file imports one of these modules,
# or it uses one of these fixtures.
SLOW_PREFIXES = (
    "tests/judges/local/test_quality.py",
    "tests/tasks/test_data.py::test_a_hugging_face_data_set",
    "tests/training/test_shipped.py",
)
SLOW_IMPORTS = {
    "playwright",
    "subprocess",
    "tests.judges.loopback",
    "tests.runs.commands",
    "tests.tiny",
    "torch",
    "transformers",
}
SLOW_FIXTURES = {
    "base_model",
    "chat_model",
    "evaluate",
    "judge_server",
    "lm_eval",
    "loopback",
    "published",
    "recipe_with",
    "reference_data",
}

_OPERATIONS_BY_AUDIT_EVENT = {
    **dict.fromkeys(("socket.bind", "socket.connect", "socket.getaddrinfo"), "opened a socket"),
    **dict.fromkeys(
        ("_posixsubprocess.fork_exec", "os.fork", "os.posix_spawn", "os.system", "subprocess.Popen"),
        "started a process",
    ),
}
# Libraries query the system once per process, in whichever test first imports or calls them.
_EXEMPT_CALLERS = {
    "importlib._bootstrap",
    "platform",
    "ctypes.util",
    "joblib.externals.loky.backend.context",
    "multiprocessing.resource_tracker",  # started by the lock of the first tqdm bar
}

_operations: set[str] = set()


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: uses a model, a socket, a process or over 2 CPU-seconds")
    sys.addaudithook(_record_audit_event)


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects
def pytest_collection_modifyitems(items):
    for item in items:
        if (
            item.nodeid.startswith(SLOW_PREFIXES)
            or SLOW_IMPORTS & _find_imports(item.path)
            or SLOW_FIXTURES & set(item.fixturenames)
        ):
            item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    _operations.clear()
    with ExitStack() as stack:
        # Collecting the whole suite imports torch. A narrower session does not pay for that import.
        if modules := sys.modules.get("torch.nn.modules.module"):
            hook = modules.register_module_parameter_registration_hook
            stack.enter_context(hook(lambda *_: _operations.add("built a model")))
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.when == "call" and report.passed and _operations and not item.get_closest_marker("slow"):
        report.outcome = "failed"
        report.longrepr = f"This fast test {' and '.join(sorted(_operations))}. Add @pytest.mark.slow."
    return report


def _record_audit_event(event, arguments):
    if operation := _OPERATIONS_BY_AUDIT_EVENT.get(event):
        callers = {frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe())}
        if not callers & _EXEMPT_CALLERS:
            _operations.add(operation)


@cache
def _find_imports(path):
    """Return the dotted names that the file imports, and their top-level packages."""
    names = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module:
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    return names | {name.partition(".")[0] for name in names}
