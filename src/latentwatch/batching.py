"""Groups concurrent single requests into batches for one worker thread."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

# One thread for all local models: concurrent torch jobs oversubscribe the cores and run several times slower.
_worker = ThreadPoolExecutor(max_workers=1, thread_name_prefix="latentwatch")

# A batch starts after this many iterations of the event loop without a new job.
_IDLE_ITERATION_COUNT = 50


class Batcher[Job, Result]:
    """An async function of one job, which processes the pending jobs in batches.

    Args:
        process_batch: Returns a result for each job, or an exception that fails only that job. If it raises,
            the batch is bisected until the failing job is isolated.
        max_batch_size: The maximum number of jobs in a batch. Default: all that are pending.
        batch_errors: The exception types that fail the whole batch, without bisection.
    """

    def __init__(
        self,
        process_batch: Callable[[list[Job]], Sequence[Result | Exception]],
        max_batch_size: int | None = None,
        batch_errors: tuple[type[Exception], ...] = (),
    ) -> None:
        self._process_batch, self._batch_errors = process_batch, batch_errors
        self.max_batch_size = max_batch_size
        self._queue: list[tuple[Job, asyncio.Future[Result]]] = []
        self._drain_task: asyncio.Task[None] | None = None

    async def __call__(self, job: Job) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._queue.append((job, future))
        if self._drain_task is None or self._drain_task.done():
            self._drain_task = asyncio.create_task(self._drain_queue())
        return await future

    async def _drain_queue(self) -> None:
        while self._queue:
            await self._wait_until_idle()
            batch = [(job, future) for job, future in self._queue[: self.max_batch_size] if not future.done()]
            del self._queue[: self.max_batch_size]
            if not batch:
                continue
            results = await self._run_batch([job for job, _ in batch])
            for (_, future), result in zip(batch, results, strict=True):
                if future.done():
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)

    async def _run_batch(self, jobs: list[Job]) -> Sequence[Result | Exception]:
        try:
            return await asyncio.get_running_loop().run_in_executor(_worker, self._process_batch, jobs)
        except Exception as error:
            if len(jobs) == 1 or isinstance(error, self._batch_errors):
                return [error] * len(jobs)
        middle = len(jobs) // 2
        return [*await self._run_batch(jobs[:middle]), *await self._run_batch(jobs[middle:])]

    async def _wait_until_idle(self) -> None:
        idle_count = 0
        while idle_count < _IDLE_ITERATION_COUNT:
            queue_length = len(self._queue)
            await asyncio.sleep(0)
            idle_count = idle_count + 1 if len(self._queue) == queue_length else 0
