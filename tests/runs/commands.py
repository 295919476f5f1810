"""Runs each real command in its own process, forked from a server that has done the imports."""

import gc
import io
import multiprocessing
import os
import re
import resource
import signal
import sys
import traceback
from dataclasses import dataclass
from importlib.metadata import distribution

_FORK_CONTEXT = multiprocessing.get_context("forkserver")
_FORK_CONTEXT.set_forkserver_preload(["tests.runs.warm"])
_PACKAGES = {"latentwatch": "latentwatch", "inspect": "inspect-ai"}
_TIMEOUT_SECONDS = 400


@dataclass(frozen=True)
class Fault:
    """A fault that is injected before the process creates, renames or deletes its nth matching file."""

    kind: str  # kill, interrupt or full-disk
    path_pattern: str
    occurrence: int

    def inject_fault(self):
        if self.kind == "full-disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        else:
            os.kill(os.getpid(), signal.SIGKILL if self.kind == "kill" else signal.SIGINT)


@dataclass(frozen=True)
class CommandResult:
    exit_code: int
    output: str = ""
    changes: tuple[str, ...] = ()  # the files that were written, renamed or deleted, in order
    imported_ray: bool = False


class Command:
    def __init__(self, *arguments, fault=None):
        self._results, sender = _FORK_CONTEXT.Pipe(duplex=False)
        parameters = ([str(argument) for argument in arguments], dict(os.environ), os.getcwd(), fault, sender)  # noqa: PTH109
        self.process = _FORK_CONTEXT.Process(target=_run_entry_point, args=parameters)
        self.process.start()
        sender.close()

    def wait(self):
        try:
            assert self._results.poll(_TIMEOUT_SECONDS), "the command timed out"
            result = self._results.recv()
            self.process.join(_TIMEOUT_SECONDS)
            return result
        except EOFError:
            self.process.join()
            return CommandResult(self.process.exitcode)
        finally:
            self.process.kill()


def run_successfully(*arguments):
    result = Command(*arguments).wait()
    assert result.exit_code == 0, result.output
    return result


def _run_entry_point(arguments, environment, directory, fault, results):
    gc.freeze()  # otherwise each collection copies the memory shared with the fork server
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(directory)
    sys.argv, sys.stdout = arguments, io.StringIO()
    sys.stderr = output = sys.stdout
    changes = _watch_files(fault)
    exit_code = 0
    try:
        distribution(_PACKAGES[arguments[0]]).entry_points.select(group="console_scripts")[
            arguments[0]
        ].load()()
    except SystemExit as exit_request:
        exit_code = exit_request.code or 0
    except BaseException:
        exit_code = traceback.format_exc()
    if isinstance(exit_code, str):
        output.write(f"{exit_code}\n")
        exit_code = 1
    results.send(CommandResult(exit_code, output.getvalue(), tuple(changes), "ray" in sys.modules))


def _watch_files(fault):
    changes, match_count = [], 0

    def on_audit_event(event, arguments):
        nonlocal match_count
        if event in ("os.rename", "os.remove") or (event == "open" and arguments[2] & os.O_CREAT):
            changes.append(str(arguments[event == "os.rename"]))
            if (
                fault
                and re.search(fault.path_pattern, changes[-1])
                and (match_count := match_count + 1) == fault.occurrence
            ):
                fault.inject_fault()

    sys.addaudithook(on_audit_event)
    return changes
