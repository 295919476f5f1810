"""Lets `inspect eval tasks/transcripts` find the task. `latentwatch/transcripts` works from any directory."""

from typing import Any

from inspect_ai import Task, task

from latentwatch.integrations.inspect.task import create_task


@task
def transcripts(**kwargs: Any) -> Task:
    return create_task("transcripts", kwargs)
