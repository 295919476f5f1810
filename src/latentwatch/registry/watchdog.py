"""Reports a plugin that does not return. It is not stopped: a slow fit is indistinguishable from a hang."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from latentwatch.progress import print_warning

FIRST_WARNING_SECONDS = 20.0


@contextmanager
def watch_plugin(activity: str) -> Iterator[None]:
    """Print `activity` whenever the block's running time doubles past `FIRST_WARNING_SECONDS`, and on Ctrl-C.

    Args:
        activity: What the block does, with the plugin's name, such as "importing probe.py".
    """
    finished = threading.Event()

    def print_warnings() -> None:
        elapsed, timeout = 0.0, FIRST_WARNING_SECONDS
        while not finished.wait(timeout):
            timeout = elapsed = elapsed + timeout
            print_warning(f"Still {activity} after {elapsed:,.0f} s. If it hangs, stop it with Ctrl-C.")

    thread = threading.Thread(target=print_warnings, name="plugin-watchdog", daemon=True)
    thread.start()
    try:
        yield
    except KeyboardInterrupt:
        print_warning(f"Interrupted while {activity}.")
        raise
    finally:
        finished.set()
        thread.join()
