import json
from dataclasses import dataclass
from urllib.parse import urlencode

from fractor_django import BusinessError, Limit, Retry, Worker, WorkResult, current_context
from tests.sample import trace


@dataclass
class Login:
    host: str
    password: str


@dataclass
class Transfer:
    amount: int
    logins: list[Login]


class Wire(Worker[Transfer, list[str]]):
    def process(self, work):
        if work.input.amount < 0:
            raise BusinessError("negative", context={"api_key": work.input.logins[0].password})
        return [f"{login.host}:{login.password}" for login in work.input.logins]


class Blurt(Worker):
    """Quotes its input in its error, as many libraries do."""

    def process(self, work):
        said = f"refused {work.input} as {json.dumps(work.input)} at /?{urlencode(work.input)}"
        raise BusinessError(said, context={"said": said, "sent": list(work.input.values())})


class Complain(Worker):
    def process(self, work):
        raise BusinessError(work.input, code=work.input, context={work.input: work.input})


class Outage(Worker):
    """Fails until the topic's gate is open."""

    retry = Retry(attempts=1)

    def process(self, work):
        if not trace.is_open(work.input):
            raise ConnectionError("the bank is away")


@dataclass
class Card:
    author: str
    token: str
    amount: int

    def __post_init__(self):
        if self.amount > 100:
            raise ValueError(f"{self} is over the limit")


class Charge(Worker[Card, str]):
    """Quotes its token in its progress and its result. Fails for a negative amount."""

    def process(self, work):
        current_context().progress(1, 2, f"charging {work.input.token}")
        if work.input.amount < 0:
            raise BusinessError("negative")
        return f"charged {work.input.amount} to {work.input.token}"


class Trickle(Worker):
    limit = Limit("trickle", rate="5/h")

    def process(self, work):
        pass


class Reject(Worker):
    """Returns the same error, with its input as the code."""

    def process(self, work):
        return WorkResult(error="rejected", error_code=work.input)
