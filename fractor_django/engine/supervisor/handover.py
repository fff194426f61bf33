"""Sends a small output along with the next claims of its run, which then need not read it."""

from fractor_django.store.columns import INLINE_CHARACTERS
from fractor_django.store.states.outcomes import Completion, Succeeded
from fractor_django.workflow.states import Kind

from .mailbox import Delivery

# The attempts of a larger delivery share one read.
MOST_HANDED_OVER = 16


def hand_over(recorded: list[Completion], deliveries: list[Delivery]) -> None:
    """Both must be of one transaction, so that each output was the stored one at the claim."""
    if len(recorded) > MOST_HANDED_OVER:
        return
    outputs: dict[int | None, dict[str, str]] = {}
    for claim, outcome, _, _ in recorded:
        # An element has an input, and its result is not its job's output.
        whole_job = claim.job_id and claim.kind == Kind.WORK and claim.input_json is None
        if whole_job and type(outcome) is Succeeded:
            text = outcome.result_json
            if 0 < len(text) <= INLINE_CHARACTERS:
                outputs.setdefault(claim.run_id, {})[claim.name.rpartition(".")[2]] = text
    for _, claimed in deliveries:
        if len(claimed.claims) <= MOST_HANDED_OVER:
            claimed.outputs = outputs
