"""Lets `inspect eval tasks/facts` find the task. `latentwatch/facts` works from any directory."""

from typing import Any

from inspect_ai import Task, task

from latentwatch.integrations.inspect.task import create_task


@task
def facts(**kwargs: Any) -> Task:
    return create_task("facts", kwargs)
