"""A job's plain copies, sent by one task from one form, at half the CPU of a task and a full call for each.

Only a prompt success ends here. Any other copy goes on as a usual step, which takes over its request. So
retries, hedging and every comparison exist only once.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import cast

from outhaul_core import urls
from outhaul_core.jobs import Outcome, Step, Transfer
from outhaul_core.storage.s3 import forms
from outhaul_core.storage.s3.errors import NoReply
from outhaul_core.storage.s3.forms import CopyForm, SentCopy
from outhaul_core.storage.s3.store import S3Store
from outhaul_core.storage.store import ABSENT, ANYTHING
from outhaul_workers.execution.context import AttemptContext, HandedBack, SentAhead

FEWEST_FILES = 128  # a smaller job would gain nothing that shows
MOST_BYTES = 1 << 20  # a larger copy is not prompt
PROMPT_S = 0.2  # after the job's last has left
FORM_LASTS_S = 1


def plain_copies(shared: AttemptContext, permits: Callable[[str], bool]) -> tuple[list[Transfer], list[Step]]:
    """The small copies within S3 that can share the form of the job's first, and the other steps."""
    job = shared.job
    if job.kind != "copy" or len(job.transfers) < FEWEST_FILES or shared.rate or job.terms.engine == "s5cmd":
        return [], job.steps
    first = job.transfers[0]
    options, root = job.options[first.options], urls.root(first.target)
    if options.content_type or options.keep_source_tags or first.expect not in (ABSENT, ANYTHING):
        return [], job.steps
    if not (root.startswith("s3:") and shared.stores.same_store(first.source, root)):
        return [], job.steps
    plain: list[Transfer] = []
    others: list[Step] = []
    for transfer in job.transfers:
        _, source, target, size, _, expect, examine, number = transfer
        is_alike = number == first.options and expect == first.expect and target.startswith(root)
        is_plain = is_alike and 0 < size < MOST_BYTES and not examine and source.startswith("s3:")
        (plain if is_plain and permits(source) and permits(target) else others).append(transfer)
    return plain, others


@dataclass(eq=False)
class QuickCopies:
    _shared: AttemptContext
    _transfers: list[Transfer]
    _done: Callable[[Outcome], None]
    _start_step: Callable[[Transfer, SentAhead | None], asyncio.Task[None]]
    _out: dict[SentCopy, tuple[Transfer, CopyForm, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._store = cast(S3Store, self._shared.stores.target(self._transfers[0].target))
        self._pacer = self._shared.pacers[self._store]

    async def run(self) -> None:
        try:
            with contextlib.suppress(HandedBack):
                await self._send_all()
            await asyncio.sleep(PROMPT_S)
            for sent in list(self._out):
                self._hand_over(sent)
        finally:
            for sent in list(self._out):
                sent.cancel()
                self._let_go(sent)

    async def _send_all(self) -> None:
        shared, form, form_ends_s = self._shared, None, 0.0
        for transfer in self._transfers:
            _, source, target, _, etag, expect, _, options = transfer
            if await self._pacer.take_place(target):
                self._start_step(transfer, None)
                continue
            try:
                shared.permit()
                if (now_s := time.monotonic()) > form_ends_s:
                    form = self._store.copy_form(target, expect, shared.properties[options])
                    form_ends_s = now_s + FORM_LASTS_S
                sent = (
                    form.send(source, etag, target, self._hear) if form and shared.stores.may_send else None
                )
            except BaseException:
                self._pacer.give_back(target)
                raise
            if form and sent:
                shared.count_request()
                self._out[sent] = transfer, form, now_s
            else:
                self._pacer.give_back(target)
                self._start_step(transfer, None)

    def _hear(self, sent: SentCopy) -> None:
        reply = None if sent.cancelled() or sent.exception() else sent.result()
        if sent not in self._out:
            return
        try:
            written = reply and forms.success(reply)
        except NoReply:
            written = None
        if written:
            if hedger := self._pacer.hedger:
                hedger.note_small_copy(time.monotonic() - self._out[sent][2])
            number = self._let_go(sent, is_accepted=True).id
            etag, version, source_version, checksum = written
            self._shared.note_progress()
            self._done(Outcome(number, "copied", etag, source_version, version, checksum, 1, 0, "native", 1))
        elif reply and reply.status == 503:
            self._shared.throttles += 1
            self._start_step(self._let_go(sent, is_throttled=True), None)
        else:
            self._hand_over(sent)

    def _hand_over(self, sent: SentCopy) -> None:
        form, transfer = self._out[sent][1], self._let_go(sent)
        self._shared.requests -= 1  # the step will count it
        step = self._start_step(transfer, partial(form.outcome, sent, transfer.source, transfer.target))
        step.add_done_callback(lambda _: sent.cancel())

    def _let_go(self, sent: SentCopy, is_accepted: bool = False, is_throttled: bool = False) -> Transfer:
        transfer = self._out.pop(sent)[0]
        self._shared.in_flight -= 1
        self._pacer.give_back(transfer.target, is_accepted, is_throttled)
        return transfer
