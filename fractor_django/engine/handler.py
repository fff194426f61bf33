"""Connects a slot of the pool to its performer."""

import logging
from functools import partial
from time import monotonic
from typing import Any

import msgspec
from django.db import connections

from fractor_django.core.attempt import raised
from fractor_django.pool.child import Channel, Handler
from fractor_django.pool.connections import SlotConnections
from fractor_django.store.connect import database
from fractor_django.store.outcomes import Claim, Detour
from fractor_django.store.reads import Reads

from .logs import log_to_stderr
from .performer import Performer
from .verdict import judge

logger = logging.getLogger("fractor_django")

encode_detour = msgspec.msgpack.Encoder().encode
decode_detour = msgspec.msgpack.Decoder(Detour).decode

# After so long without work, a connection may have been closed by the server.
IDLE_SECONDS = 0.5
_new = tuple.__new__


class DurableHandler(Handler):
    """An outcome crosses the pipe as the result's JSON text, or as the bytes of a detour."""

    def __init__(self, channel: Channel, log_level: int | None = None) -> None:
        self._channel = channel
        self._idle_since = monotonic()
        self._spoilt = False
        self._connection = database().connection
        self._connections = SlotConnections()
        others = partial(self._connections.abandon_transactions, but=self._connection)
        self._performer = Performer(channel.set_clock, check_atomic=others)
        if log_level is not None:
            log_to_stderr(log_level)

    def begin_chunk(self, payloads: list[Any]) -> None:
        if monotonic() - self._idle_since > IDLE_SECONDS:
            self._connections.drop_broken(check_all=True)
        self._performer.sharing = len(payloads) > 1
        self._performer.reads = Reads(payloads)

    def run(self, payload: Any) -> str | bytes:
        performer, claim = self._performer, _new(Claim, payload)
        connection, reads = self._connection, performer.reads
        if performer.transaction and connection.needs_rollback:
            # An earlier job broke the shared transaction. This one is held, and so runs again.
            self._channel.holding = self._spoilt = True
            return ""
        try:
            outcome = performer.perform(claim)
            if self._connections.opened:
                self._connections.abandon_transactions(but=performer.transaction and connection)
        except BaseException as error:
            outcome = judge(None, claim, raised(error))
        if performer.commit_seconds or reads.shared_seconds:
            # Counted as the job's time, these would keep it out of the chunks that share them.
            later = self._channel.started + performer.commit_seconds + reads.shared_seconds
            # The clock may have been started anew since a read.
            self._channel.started = min(later, monotonic())
            performer.commit_seconds = reads.shared_seconds = 0.0
        self._channel.holding = performer.transaction is not None and type(outcome) is str
        if type(outcome) is str:
            return outcome
        if performer.transaction is None:
            self._connections.drop_broken()
        return encode_detour(outcome)

    def end_chunk(self) -> bool:
        committed, self._spoilt = not self._spoilt, False
        try:
            self._performer.end_batch()
        except Exception as error:
            logger.debug("A shared transaction failed, so its jobs run one by one: %s", error)
            committed = False
            self._connections.drop_broken()
        self._channel.holding = False
        self._idle_since = monotonic()
        return committed

    def close(self) -> None:
        try:
            self._performer.close()
        finally:
            connections.close_all()
