"""Requests that wait for the model, and which of them go together."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from vlmshield_local.model import Job, LocalModel

# Keys and values take 200 KB a token in a model of 1.7 billion parameters.
_MAX_BATCH_TOKENS = 16_000
_MAX_BATCH_ROWS = 128
_GATHER_SECONDS = 0.01


class WaitingJobs:
    def __init__(self, model: LocalModel, thread: ThreadPoolExecutor) -> None:
        self._model = model
        self._thread = thread
        self._waiting: list[Job] = []
        self._lock = threading.Lock()

    def add(self, job: Job) -> None:
        with self._lock:
            self._waiting.append(job)
        self._thread.submit(self._run_oldest)

    def _run_oldest(self) -> None:
        seen = 0
        while seen < min(count := len(self._waiting), _MAX_BATCH_ROWS):
            seen = count
            time.sleep(_GATHER_SECONDS)
        with self._lock:
            self._waiting = [job for job in self._waiting if not job.stop.is_set()]
            if not self._waiting:
                return
            batch = _companions(self._waiting)
            self._waiting = [job for job in self._waiting if job not in batch]
        try:
            self._model.generate(batch)
        except Exception as error:
            for job in batch:
                if not job.done.done():
                    job.done.set_exception(error)


def _companions(waiting: list[Job]) -> list[Job]:
    """The oldest job, and those nearest to it in length, since all are padded to the longest."""
    oldest, *others = waiting
    batch, width, new = [oldest], oldest.prompt_tokens, oldest.max_new_tokens
    others = [job for job in others if job.batchable and oldest.batchable]
    others.sort(key=lambda job: abs(job.prompt_tokens - oldest.prompt_tokens))
    for job in others[: _MAX_BATCH_ROWS - 1]:
        wider, newer = max(width, job.prompt_tokens), max(new, job.max_new_tokens)
        if (len(batch) + 1) * (wider + newer) <= _MAX_BATCH_TOKENS:
            batch.append(job)
            width, new = wider, newer
    return batch
