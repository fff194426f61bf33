import pytest

from tests.stepping import Stepper


@pytest.fixture
def stepper(db):
    stepper = Stepper()
    yield stepper
    stepper.close()
