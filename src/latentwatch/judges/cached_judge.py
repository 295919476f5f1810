"""One judge under one rubric, behind its cache: it is called once for each distinct item."""

import asyncio
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from latentwatch.batching import Batcher
from latentwatch.errors import LatentwatchError, format_exception
from latentwatch.io.atomic import Location
from latentwatch.judges.base import JudgeSpec, validate_votes
from latentwatch.judges.cache import VoteCache, compute_item_key
from latentwatch.judges.rubric import Rubric
from latentwatch.judges.versions import get_vote_version
from latentwatch.judges.votes import TRANSIENT_ABSTENTIONS, JudgeItem, Vote

# The batch size of a synchronous judge, and the number of concurrent calls of an asynchronous one.
MAX_CONCURRENT_ITEMS = 128
# An asynchronous judge's votes within this delay share a file, and are the most that a kill can lose.
FLUSH_DELAY_SECONDS = 0.2


class CachedJudge:
    """Belongs to the event loop in which it first calls the judge.

    Args:
        spec: The judge.
        rubric: The rubric under which it votes.
        cache_directory: The parent of `verdicts/`, or None to cache in memory only.
    """

    def __init__(self, spec: JudgeSpec, rubric: Rubric, cache_directory: Location | None) -> None:
        self.spec, self._rubric = spec, rubric
        self._cache = VoteCache(cache_directory, spec.name, spec.cache_version, rubric)
        self._batcher = Batcher(self._vote_on_batch, batch_errors=(LatentwatchError,))
        self._async_instance: Any = None
        self._pending: dict[str, asyncio.Task[Vote]] = {}

    def get_cached_vote(self, item: JudgeItem) -> Vote | None:
        """Return the vote on `item` if it needs no call."""
        return self._look_up_vote(*self._prepare_item(item))

    def find_uncached_items(self, items: Sequence[JudgeItem]) -> dict[str, JudgeItem]:
        """Return the distinct items that need a call, by cache key."""
        return {
            key: item for key, item in map(self._prepare_item, items) if not self._look_up_vote(key, item)
        }

    async def request_vote(self, item: JudgeItem) -> Vote:
        """Return the cached vote on `item`, or call the judge. Concurrent requests share one call."""
        key, item = self._prepare_item(item)
        if cached := self._look_up_vote(key, item):
            return cached
        if key not in self._pending:
            self._pending[key] = asyncio.create_task(self._call_judge(key, item))
            self._pending[key].add_done_callback(lambda _: self._on_request_done(key))
        # Shielded: other callers may await the same task when this one is cancelled.
        return await asyncio.shield(self._pending[key])

    async def request_votes(self, items: Sequence[JudgeItem], on_vote: Callable[[Vote], None]) -> list[Vote]:
        """Return a vote for each of `items`. `on_vote` receives each vote that was not cached."""
        queue = iter(self.find_uncached_items(items).items())
        new_votes: dict[str, Vote] = {}

        async def drain_queue() -> None:
            for key, item in queue:
                new_votes[key] = await self._call_judge(key, item)
                on_vote(new_votes[key])

        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(MAX_CONCURRENT_ITEMS):
                    workers.create_task(drain_queue())
        finally:
            if hasattr(self._async_instance, "aclose"):
                await self._async_instance.aclose()
        return [
            self._look_up_vote(key, item) or new_votes[key] for key, item in map(self._prepare_item, items)
        ]

    async def _call_judge(self, key: str, item: JudgeItem) -> Vote:
        try:
            vote = await (self._vote_on_item(item) if self.spec.is_async else self._batcher(item))
        except Exception as error:
            if self.spec.declaration.is_builtin or isinstance(error, LatentwatchError):
                raise
            frame = traceback.extract_tb(error.__traceback__)[-1]
            raise LatentwatchError(
                f"The judge {self.spec.name} failed at {Path(frame.filename).name}, line {frame.lineno}: "
                f"{format_exception(error)}. Finished votes are cached."
            ) from error
        if vote.abstention not in TRANSIENT_ABSTENTIONS:
            await self._cache.store_vote(key, vote, FLUSH_DELAY_SECONDS if self.spec.is_async else 0)
        return self._add_provenance(vote)

    def _vote_on_batch(self, items: list[JudgeItem]) -> list[Vote]:
        result = self.spec.bind(self.spec.load_shared_instance())(self._rubric, list(items))
        return validate_votes(self.spec.name, self._rubric, len(items), result)

    async def _vote_on_item(self, item: JudgeItem) -> Vote:
        if self._async_instance is None:
            self._async_instance = self.spec.create_instance(has_answered=bool(self._cache.votes))
        result = await self.spec.bind(self._async_instance)(self._rubric, [item])
        return validate_votes(self.spec.name, self._rubric, 1, result)[0]

    def _on_request_done(self, key: str) -> None:
        task = self._pending.pop(key)
        if not task.cancelled():
            task.exception()  # otherwise asyncio logs it, if all callers were cancelled

    def _prepare_item(self, item: JudgeItem) -> tuple[str, JudgeItem]:
        """Return the cache key, and `item` with only the rubric's context fields."""
        if missing_fields := [name for name in self._rubric.fields if name not in item.context]:
            raise LatentwatchError(
                f"The rubric {self._rubric.name} shows judges {', '.join(missing_fields)}, which these "
                "replies lack. Choose a rubric that fits them."
            )
        item = replace(item, context={name: item.context[name] for name in self._rubric.fields})
        return compute_item_key(item), item

    def _look_up_vote(self, key: str, item: JudgeItem) -> Vote | None:
        if not item.text.strip():
            return self._add_provenance(self._rubric.build_empty_vote("The reply is empty."))
        return self._add_provenance(self._cache.votes[key]) if key in self._cache.votes else None

    def _add_provenance(self, vote: Vote) -> Vote:
        version = get_vote_version(self.spec)
        return replace(vote, version=version, source=self.spec.source) if version else vote
