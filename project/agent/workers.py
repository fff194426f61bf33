"""Try it with `manage.py fractor_run find_culprit symptom=slow good=1 bad=200 --wait`."""

from fractor_django import BusinessError, Retry, current_context, worker

from . import model
from .model import Bug, Trial

MOST_TURNS = 20


@worker(retry=Retry(attempts=3, delay=1), timeout=60)
def find_culprit(symptom: str, good: int, bad: int) -> str:
    """Ask the model, do what it says, and ask again, until it has the release that is to blame.

    Each reply and each trial is a step. After a crash or a deploy, the loop reads them back and
    goes on, so no reply is paid for twice and none can come out differently.
    """
    if good >= bad:
        raise ValueError(f"The good release, {good}, must come before the bad one, {bad}.")
    ctx, bug, trials = current_context(), Bug(symptom, good, bad), list[Trial]()
    for _ in range(MOST_TURNS):
        move = ctx.step("ask the model", model.next_move, bug, trials)
        if move.try_release is None:
            return move.answer
        trials.append(ctx.step("try a release", model.try_release, bug, move.try_release))
    raise BusinessError(f"There is no answer after {MOST_TURNS} turns.", code="gave_up")
