"""Lets `inspect eval tasks/moralchain` find the task. `latentwatch/moralchain` works from any directory."""

from typing import Any

from inspect_ai import Task, task

from latentwatch.integrations.inspect.task import create_task


@task
def moralchain(**kwargs: Any) -> Task:
    return create_task("moralchain", kwargs)
