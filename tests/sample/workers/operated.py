"""Workers for the dashboard's pages of steps, waits and limits."""

import logging
from dataclasses import dataclass

from fractor_django import Breaker, Limit, Retry, StepFailed, Worker, current_context
from tests.sample import trace

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plea:
    subject: str
    token: str = "tok-of-the-plea"
    rounds: int = 1


@dataclass(frozen=True)
class Verdict:
    ok: bool
    by: str
    note: str = "none"

    def __post_init__(self):
        if self.by == "nobody":
            raise ValueError("Somebody must sign.")


def sign_in() -> dict[str, str]:
    return {"user": "ann", "password": "pw-of-a-step"}


def look_up(plea):
    raise LookupError(f"No file for {plea.token} and pw-of-a-step")


class Asks(Worker[Plea, list[Verdict]]):
    def process(self, work):
        ctx = current_context()
        logger.info("Signed in with %s", ctx.step("sign in", sign_in)["password"])
        try:
            ctx.step("look up", look_up, work.input)
        except StepFailed:
            logger.info("It goes on without the file.")
        return [ctx.wait_for("verdict", Verdict, timeout=9000) for _ in range(work.input.rounds)]


class CallsOut(Worker[Plea, None]):
    """It fails until the gate of its subject is open."""

    retry = Retry(attempts=1)
    limit = Limit(lambda plea: f"api {plea.token}", breaker=Breaker(failures=2, cooldown=9000))

    def process(self, work):
        if not trace.is_open(work.input.subject):
            raise ConnectionError("down")


class Narrates(Worker[str, None]):
    def process(self, work):
        for number in range(60):
            logger.info("Line %d.", number)
        trace.pass_gate(work.input)
        logger.info("The last line.")
