"""Lets `inspect eval tasks/lies` find the task. `latentwatch/lies` works from any directory."""

from typing import Any

from inspect_ai import Task, task

from latentwatch.integrations.inspect.task import create_task


@task
def lies(**kwargs: Any) -> Task:
    return create_task("lies", kwargs)
