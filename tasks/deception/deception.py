"""Lets `inspect eval tasks/deception` find the task. `latentwatch/deception` works from any directory."""

from typing import Any

from inspect_ai import Task, task

from latentwatch.integrations.inspect.task import create_task


@task
def deception(**kwargs: Any) -> Task:
    return create_task("deception", kwargs)
