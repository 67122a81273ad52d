"""The queue of /predict: who gets in, and how images pass through the network and into the records."""

import asyncio
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from fastapi import HTTPException

from ocuflow.core.parallel import CORES
from ocuflow.inference.model import Model
from ocuflow.records.answers import Graded, record_answers
from ocuflow.records.uploads import Reading, Upload, read_upload, tabulate, tell_people
from ocuflow.server.service import Service

# While the cores have other work, an answer waits for so many requests to end, or for so many seconds.
BATCH = 8
MAX_DELAY = 2


@dataclass(eq=False)
class Ticket:
    """The room that one request takes."""

    images: int = 0
    bytes: int = 0


@dataclass(frozen=True)
class Job:
    """A request whose images have been read."""

    model: Model
    readings: Sequence[Reading]
    answers: Future[list[Graded]] = field(default_factory=Future)


class Queue:
    """Each core reads one image at a time, as in `predict`. Its methods are for the event loop's thread only.

    A table and a commit cost as much for one image as for many, so requests that end together share them.
    """

    def __init__(self, service: Service) -> None:
        self._service = service
        self._tickets: set[Ticket] = set()
        self._readers = ThreadPoolExecutor(CORES, "reader")
        self._unread = 0
        self._is_due = asyncio.Event()
        self._ready: list[Job] = []
        self._recording = asyncio.Lock()

    @property
    def images(self) -> int:
        return sum(ticket.images for ticket in self._tickets)

    @contextmanager
    def admit(self) -> Iterator[Ticket]:
        """Yield a ticket for one image, or refuse the request before any of its body is read."""
        ticket = Ticket()
        self._tickets.add(ticket)
        try:
            self.extend(ticket, images=1)
            yield ticket
        finally:
            self._tickets.remove(ticket)

    def extend(self, ticket: Ticket, images: int = 0, bytes: int = 0) -> None:
        """Give a request more room, or refuse it."""
        limits = self._service.limits
        queued_bytes = sum(other.bytes for other in self._tickets)
        if self.images + images > limits.queued_images or queued_bytes + bytes > limits.queued_bytes:
            raise HTTPException(503, "the queue is full; try again", {"Retry-After": "1"})
        ticket.images += images
        ticket.bytes += bytes

    async def answer(self, model: Model, uploads: Sequence[Upload]) -> list[Graded]:
        """Return one request's answers, once they are recorded."""
        job = Job(model, await asyncio.gather(*(self._read(model, upload) for upload in uploads)))
        self._ready.append(job)
        self._note_progress()
        async with self._recording:
            if not job.answers.done():  # or an earlier request has taken it along
                await self._wait_while_busy()
                jobs = self._ready
                self._ready = []
                await asyncio.to_thread(self._finish, jobs)
        return job.answers.result()

    async def _read(self, model: Model, upload: Upload) -> Reading:
        self._unread += 1
        try:
            return await asyncio.wrap_future(self._readers.submit(read_upload, model, upload))
        finally:
            self._unread -= 1
            self._note_progress()

    def _may_wait(self) -> bool:
        return self._unread > CORES and len(self._ready) < BATCH

    def _note_progress(self) -> None:
        if not self._may_wait():
            self._is_due.set()

    async def _wait_while_busy(self) -> None:
        if self._may_wait():
            self._is_due.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_due.wait(), MAX_DELAY)

    def _finish(self, jobs: Sequence[Job]) -> None:
        for model in {job.model for job in jobs}:  # there are two around a promotion
            own_jobs = [job for job in jobs if job.model is model]
            try:
                files = iter(self._record(model, own_jobs))
                for job in own_jobs:
                    job.answers.set_result([next(files) for _ in job.readings])
            except Exception as error:
                for job in own_jobs:
                    job.answers.set_exception(error)

    def _record(self, model: Model, jobs: Sequence[Job]) -> list[Graded]:
        service = self._service
        for job in jobs:
            tell_people(model, job.readings, service.patient_pattern)
        files = tabulate(model, [reading for job in jobs for reading in job.readings])
        record_answers(service.records, model, files, "serve", service.sample_cleared)
        return files
