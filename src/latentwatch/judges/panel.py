"""The judges that `--judge` names, and their votes."""

import asyncio
from collections import Counter
from collections.abc import Coroutine, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from typing import Any

from latentwatch.errors import LatentwatchError
from latentwatch.io.atomic import Location
from latentwatch.judges.base import JudgeSpec
from latentwatch.judges.cached_judge import CachedJudge
from latentwatch.judges.local.judge import get_default_local_judge
from latentwatch.judges.model_ids import LOCAL, LOCAL_PANEL
from latentwatch.judges.registry import JudgeArguments, load_judges, split_judge_arguments
from latentwatch.judges.rubric import Rubric
from latentwatch.judges.served_models import ServedModels
from latentwatch.judges.votes import Ballot, JudgeItem, Vote
from latentwatch.progress import track_progress


def is_local(judge_name: str) -> bool:
    """Return whether `judge_name` is `local` or a built-in local judge."""
    return judge_name.partition("/")[0] == LOCAL


def format_panel_name(judge_names: Iterable[str]) -> str:
    """Join the full names, since the models that `panel` stands for change as vendors retire them."""
    names = tuple(sorted(judge_names))
    return "local-panel" if names == LOCAL_PANEL else ",".join(names)


class Panel:
    """Judges that vote on the same items.

    Args:
        specs: The judges.
        has_default_local: Whether the rubric's default local judge votes too, under its own name.

    Attributes:
        judges: The sorted names, with `local` for the default local judge.
        name: The name in results.
        spec: The argument from which `resolve_panel` builds this panel in any working directory.
    """

    def __init__(self, specs: Sequence[JudgeSpec], has_default_local: bool = False) -> None:
        self._specs, default_local = specs, [LOCAL] * has_default_local
        self.judges = _sort_distinct_judges([*default_local, *(spec.name for spec in specs)])
        self.name = format_panel_name(self.judges)
        self.spec = format_panel_name({*default_local, *(spec.source for spec in specs)})
        self._loop: asyncio.AbstractEventLoop | None = None
        self._cached_judges: dict[tuple[str, str, str], list[CachedJudge]] = {}
        self._served_models = ServedModels()

    def get_judge_specs(self, rubric: Rubric) -> list[JudgeSpec]:
        """Return the judges that vote under `rubric`, sorted by name."""
        specs = [
            *self._specs,
            *(load_judges(get_default_local_judge(rubric.name)) if LOCAL in self.judges else ()),
        ]
        if rubric.name == "moralchain" and set(LOCAL_PANEL) <= set(self.judges):
            # local/embedding only serves its cached votes on actions.
            specs = [spec for spec in specs if spec.name != "local/embedding"] + load_judges("local/trained")
        _sort_distinct_judges([spec.name for spec in specs])
        return sorted(specs, key=lambda spec: spec.name)

    def get_judge_names(self, rubric: Rubric) -> tuple[str, ...]:
        """Return the names of the judges that vote under `rubric`."""
        return tuple(spec.name for spec in self.get_judge_specs(rubric))

    def build_cached_judges(self, rubric: Rubric, cache_directory: Location | None) -> list[CachedJudge]:
        """Return each judge behind its cache in `cache_directory`."""
        return [CachedJudge(spec, rubric, cache_directory) for spec in self.get_judge_specs(rubric)]

    def check_keys(self) -> None:
        """Raise `LatentwatchError` that names every judge whose key or package is missing. Makes no call."""
        _check_keys(self._specs)

    async def judge_item(self, rubric: Rubric, item: JudgeItem, cache_directory: Location | None) -> Ballot:
        """Return the votes on one item. Concurrent calls are batched."""
        # Clients and pending calls belong to one event loop, and Inspect creates one for each eval.
        if self._loop is not asyncio.get_running_loop():
            self._loop, self._cached_judges = asyncio.get_running_loop(), {}
        key = (rubric.name, rubric.fingerprint, str(cache_directory))
        if key not in self._cached_judges:
            self._cached_judges[key] = self.build_cached_judges(rubric, cache_directory)
        judges = self._cached_judges[key]
        votes = await asyncio.gather(*(judge.request_vote(item) for judge in judges))
        ballot = {judge.spec.name: vote for judge, vote in zip(judges, votes, strict=True)}
        self._served_models.add_ballots([ballot])
        return ballot

    def judge_items(
        self, rubric: Rubric, items: Sequence[JudgeItem], cache_directory: Location | None
    ) -> list[Ballot]:
        """Judge `items`, with a progress bar. Only a judge that has uncached items needs its key.

        Args:
            rubric: The rubric under which the judges vote.
            items: The replies. Each context must have the rubric's fields.
            cache_directory: The parent of `verdicts/`, or None to cache nothing on disk.

        Returns:
            For each item, the vote of each judge by name.
        """
        judges = self.build_cached_judges(rubric, cache_directory)
        call_counts = {judge.spec.name: len(judge.find_uncached_items(items)) for judge in judges}
        _check_keys(judge.spec for judge in judges if call_counts[judge.spec.name])
        for judge in judges:
            for vote in filter(None, map(judge.get_cached_vote, items)):
                self._served_models.add_vote(judge.spec.name, vote)
        votes_by_judge = _run_coroutine(self._request_votes(judges, items, sum(call_counts.values())))
        return [dict(zip(call_counts, votes, strict=True)) for votes in zip(*votes_by_judge, strict=True)]

    async def _request_votes(
        self, judges: list[CachedJudge], items: Sequence[JudgeItem], call_count: int
    ) -> list[list[Vote]]:
        def on_vote(judge_name: str, vote: Vote) -> None:
            self._served_models.add_vote(judge_name, vote)
            advance(1)

        try:
            with track_progress("Judging", call_count) as advance:
                async with asyncio.TaskGroup() as group:
                    tasks = [
                        group.create_task(judge.request_votes(items, partial(on_vote, judge.spec.name)))
                        for judge in judges
                    ]
        except ExceptionGroup as errors:
            first_error: Exception = errors
            while isinstance(first_error, ExceptionGroup):
                first_error = first_error.exceptions[0]
            raise first_error from first_error.__cause__
        return [task.result() for task in tasks]


def resolve_panel(judges: JudgeArguments) -> Panel:
    """Load the judges that `--judge` or `-T judge=` names. A file is executed; no model is loaded.

    Args:
        judges: Short names, installed judges, Inspect models, `FILE.py` and functions or classes decorated
            with `judge`: as a sequence, or as one string with commas.

    Returns:
        The panel of all those judges.
    """
    parts = judges if isinstance(judges, list | tuple) else [judges]
    arguments: list[Any] = []
    # Inspect splits a -T value at every comma, including those between a judge's parameters.
    for is_plugin, group in groupby(parts or [""], callable):
        values = list(group)
        arguments += values if is_plugin else split_judge_arguments(",".join(map(str, values)))
    _sort_distinct_judges([argument for argument in arguments if argument == LOCAL])
    specs = [spec for argument in arguments if argument != LOCAL for spec in load_judges(argument)]
    return Panel(specs, LOCAL in arguments)


def _sort_distinct_judges(names: Sequence[str]) -> tuple[str, ...]:
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise LatentwatchError(
            f"The judge {duplicates[0]} is named twice, and would vote twice. Name it once."
        )
    return tuple(sorted(names))


def _check_keys(specs: Iterable[JudgeSpec]) -> None:
    """Construct the asynchronous judges, which create their clients. The others may load a model."""
    problems = []
    for spec in sorted(specs, key=lambda spec: spec.name):
        try:
            if spec.is_async:
                spec.create_instance()
        except LatentwatchError as error:
            problems.append(str(error))
    if problems:
        raise LatentwatchError(
            " ".join([*problems, "Fix that, or use the judge `local`, which needs no key."])
        )


def _run_coroutine[Result](coroutine: Coroutine[None, None, Result]) -> Result:
    """Call `asyncio.run`, in another thread if this one has a running loop, as in a notebook."""
    if not _is_loop_running():
        return asyncio.run(coroutine)
    with ThreadPoolExecutor(max_workers=1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


def _is_loop_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
