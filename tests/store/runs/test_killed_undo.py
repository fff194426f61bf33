from fractor_django import Workflow, job
from fractor_django.models import DeadLetter, WorkItem
from fractor_django.store.states.outcomes import Completion, Released
from fractor_django.testing import drain


def test_an_undo_that_is_killed_as_it_runs_becomes_a_dead_letter(stepper, own_registry):
    class Sale(Workflow):
        @job
        def reserve(self, ctx):
            pass

        @reserve.undo
        def release(self, ctx, result):
            pass

        @job(needs=reserve)
        def ship(self, ctx):
            pass

    own_registry.register(Sale, "test")
    run = Sale().enqueue()
    stepper.execute(stepper.claim())
    run.cancel()
    [undo] = stepper.claim()
    WorkItem.objects.get(pk=undo.id).cancel(kill=True)
    stepper.record([Completion(undo, Released(started=True))])
    assert DeadLetter.objects.get(error_code="undo_cancelled").replay()
    drain()
    assert run.wait(0).jobs["reserve"].state == "undone"
