"""Random graphs with undos and child runs. Each success is a token, and lists those it rests on."""

import random
from functools import cache

from fractor_django import Workflow, job
from tests.sample import trace
from tests.sample.workflows.generated import is_wanted, mix, steps_of

DEEPEST = 2


def tokens_in(value):
    """Every token in an output, be that of a job, a map or a child run."""
    if isinstance(value, str):
        return {value}
    parts = value.values() if hasattr(value, "values") else value or ()
    return {token for part in parts for token in tokens_in(part)}


def _fails(ctx, one_in):
    """Each success elsewhere changes the roll. Nothing fails once the gate is open."""
    roll = mix(ctx.arguments.salt, ctx.name, len(trace.notes(ctx.arguments.topic)))
    return roll % one_in == 0 and not trace.is_open(ctx.arguments.topic)


def _declare(step, seed, depth):
    dice = random.Random(mix(seed, depth, step.name))
    has_undo = dice.random() < 0.6
    is_child = depth < DEEPEST and step.gives == "number" and dice.random() < 0.3

    def basis(ctx):
        read = [ctx.output[name] for name in step.reads]
        return sorted(tokens_in([ctx.arguments.basis, read, step.is_map and ctx.each_value]))

    def attempt(self, ctx):
        if _fails(ctx, 12):
            raise KeyError(step.name)
        token, rests_on = ctx.idempotency_key, basis(ctx)
        trace.note(self.topic, ["do", token, rests_on, has_undo])
        result = [token, *rests_on]
        return result if step.gives == "number" else [result] * (1 if step.is_map else 2)

    def generate(self, ctx):
        yield from attempt(self, ctx)

    def undo(self, ctx, result):
        if _fails(ctx, 10):
            raise KeyError(step.name)
        token = (result if step.gives == "number" else result[0])[0]
        trace.note(self.topic, ["undo", token, [], True])

    def start(ctx):
        return owing(seed, depth + 1)(**vars(ctx.arguments) | {"basis": basis(ctx)})

    target = generate if step.gives == "yields" else attempt
    declared = job(
        owing(seed, depth + 1) if is_child else target,
        input=start if is_child else None,
        needs=list(step.reads),
        each=step.source or (lambda ctx: [[], []]) if step.is_map else None,
        when=(lambda ctx: is_wanted(mix(seed, step.name))) if step.conditional else None,
        run_if_skipped=step.run_if_skipped,
        parallel=not step.serial,
        concurrency=step.concurrency,
    )
    members = {step.name: declared}
    if has_undo and not is_child:
        members[f"undo_{step.name}"] = declared.undo(undo)
    return members


@cache
def owing(seed, depth=0):
    members = {}
    for step in steps_of(seed + 1000 * depth)[: 8 if depth == 0 else 3]:
        members |= _declare(step, seed, depth)
    arguments = {"topic": str, "salt": int, "basis": list[str]}
    return type(Workflow)(
        f"Owing{seed}x{depth}",
        (Workflow,),
        {"__module__": __name__, "__annotations__": arguments, **members},
    )
