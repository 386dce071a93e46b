"""The order in which a model's workers take its requests."""

import zlib
from contextlib import suppress

from .jobs import Job


def worker_of(sequence: str, workers: int) -> int:
    return zlib.crc32(sequence.encode()) % workers


class JobQueue(list[Job]):
    """The jobs that wait for a worker, oldest first."""

    def next_batch(self, size: int, worker: int, workers: int) -> tuple[list[Job], bool]:
        """The jobs that this worker could take now, and whether they fill a batch."""
        batch: dict[object, Job] = {}
        for job in self:
            if job.runs_alone:
                return [job], True
            # A sequence stays on one worker, which takes its requests one by one.
            if not job.sequence or worker_of(job.sequence, workers) == worker:
                batch.setdefault(job.sequence or job, job)
            if len(batch) == size:
                break
        return list(batch.values()), len(batch) == size

    def discard(self, job: Job) -> None:
        with suppress(ValueError):
            self.remove(job)
