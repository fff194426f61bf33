"""The handler that connects a slot of the pool to its executor."""

from contextvars import copy_context
from time import monotonic
from typing import Any

import msgspec
from django.db import connections

from fractor_django.core.attempts.runner import raised
from fractor_django.core.loggers import log_to_stderr
from fractor_django.django_process.isolation import DjangoIsolation
from fractor_django.engine.retry_decision import decide_retry
from fractor_django.middleware.tracing.active import flush_tracers
from fractor_django.pool.garbage import collecting_seldom
from fractor_django.pool.handler import Channel, Handler
from fractor_django.store.backends.keepalive import keep_process_alive
from fractor_django.store.items.logs import Line
from fractor_django.store.reads.shared import CLAIM_FIELDS, Reads
from fractor_django.store.states.outcomes import Claim, Outcome, Released
from fractor_django.workflow.states import Kind

from .attempt_log import AttemptLog
from .executor import Executor
from .log_capture import capturing
from .stretch import FOLLOWER, Stretch

encode_outcome = msgspec.msgpack.Encoder().encode
decode_outcome = msgspec.msgpack.Decoder(Outcome).decode
_encode_note = msgspec.msgpack.Encoder().encode
decode_note = msgspec.msgpack.Decoder(tuple[Line, int] | str).decode

_new = tuple.__new__
_ALONE: list[Claim] = []


class DurableHandler(Handler):
    """The pool's handler for durable work: it answers a claim with its packed outcome."""

    def __init__(self, channel: Channel, log_level: int | None = None) -> None:
        keep_process_alive()
        self._channel = channel
        self._log = AttemptLog(lambda line, dropped: channel.note(_encode_note((line, dropped))))
        self._log.send_progress = lambda text: channel.note(_encode_note(text))
        self._isolation = DjangoIsolation(capturing(copy_context(), self._log), channel)
        self._stretch: Stretch | None = None
        self._executor = Executor(self._isolation, channel.off_the_clock)
        if log_level is not None:
            log_to_stderr(log_level)

    def begin_chunk(self, payloads: list[Any]) -> None:
        self._isolation.resume()
        if is_stretch := type(payloads[-1]) is dict:
            payloads = [payloads[0], *[each[FOLLOWER] for each in payloads[1:]]]
        elif list in map(type, payloads):
            payloads = [c for each in payloads for c in (each if type(each) is list else [each])]
        reads = self._executor.reads = Reads(payloads)
        self._stretch = None
        if is_stretch:
            claims = [_new(Claim, each[:CLAIM_FIELDS]) for each in payloads]
            self._stretch = Stretch(claims, reads, self._channel)

    def run(self, payload: Any) -> bytes:
        executor, others, stretch = self._executor, _ALONE, self._stretch
        # The claims of a batch come in a list.
        if type(payload) is list:
            payload, others = payload[0], [_new(Claim, each) for each in payload[1:]]
        elif stretch and type(payload) is dict:
            payload = payload[FOLLOWER]
            if _new(Claim, payload).id != stretch.reached:
                return encode_outcome(Released())
        # Outputs may follow the claim's fields, for `Reads`.
        claim = _new(Claim, payload[:CLAIM_FIELDS])
        reads, log = executor.reads, self._log
        log.claim = claim
        try:
            if others or claim.kind == Kind.BATCH:
                with collecting_seldom():
                    outcome = executor.execute(claim, others)
            else:
                outcome = executor.execute(claim)
        except BaseException as error:
            outcome = decide_retry(None, claim, raised(error))
        log.claim = None
        if log.used:
            log.end()
        if reads.shared_seconds:
            # Shared reads are not the job's time, or it would seem too slow to go in chunks.
            later = self._channel.started + reads.shared_seconds
            # The clock may have been started anew since a read.
            self._channel.started = min(later, monotonic())
            reads.shared_seconds = 0.0
        if stretch:
            stretch.go_on(claim, outcome)
            self._isolation.connections.restore()
        return encode_outcome(outcome)

    def end_chunk(self) -> None:
        self._executor.end_batch()
        self._isolation.pause()

    def rest(self) -> None:
        self._isolation.rest()

    def close(self) -> None:
        # First, as a process that is being replaced is killed if its workers are slow to close.
        flush_tracers()
        try:
            self._executor.close()
        finally:
            connections.close_all()
