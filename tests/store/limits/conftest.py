import json

import pytest

from fractor_django.store.states.outcomes import Completion, Failed, Report


def inputs(claims):
    return [tuple(json.loads(claim.input_json)) for claim in claims]


def tenants(claims):
    return "".join(tenant for tenant, _ in inputs(claims))


def failure(claim, wait=None):
    report = Report("network", "error", None, None, "down")
    return Completion(claim, Failed(report, "As the test says.", wait))


@pytest.fixture
def one_by_one(stepper):
    """Runs items singly until none is left, or `most` have run, and gives their claims."""

    def one_by_one(most=1000):
        done = []
        while len(done) < most and (claims := stepper.claim(1) or stepper.claim(1)):
            stepper.execute(claims)
            done += claims
        return done

    return one_by_one
