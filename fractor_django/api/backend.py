"""What `core.backend.backend()` returns."""

from . import (
    enqueue,
    events,
    inline,
    operating,
    poller,
    queue,
    reading,
    request_connections,
    schedules,
    waiting,
)


class Backend:
    """The functions of `api/` that the lower layers call, each with its own signature."""

    enqueue_many = staticmethod(enqueue.enqueue_many)
    enqueue_stored = staticmethod(enqueue.enqueue_stored)
    start_run = staticmethod(enqueue.start_run)
    start_runs = staticmethod(enqueue.start_runs)
    enqueue = staticmethod(enqueue.enqueue)
    run_here = staticmethod(inline.run_here)

    call_in_turn = staticmethod(request_connections.call_in_turn)
    wait = staticmethod(waiting.wait)
    await_end = staticmethod(poller.await_end)
    item_input = staticmethod(reading.item_input)
    item_result = staticmethod(reading.item_result)
    run_view = staticmethod(reading.run_view)
    step_error = staticmethod(reading.step_error)
    send = staticmethod(events.send)

    cancel_items = staticmethod(operating.cancel_items)
    cancel_run = staticmethod(operating.cancel_run)
    run_now = staticmethod(operating.run_item_now)
    replay = staticmethod(operating.replay_letters)
    replay_with = staticmethod(operating.replay_with)
    discard = staticmethod(operating.discard)
    rerun_from = staticmethod(operating.rerun_from)

    set_schedule = staticmethod(schedules.set_schedule)
    pause_schedule = staticmethod(schedules.pause)
    resume_schedule = staticmethod(schedules.resume)
    run_schedule = staticmethod(schedules.run_now)

    set_paused = staticmethod(queue.set_paused)
    paused_queues = staticmethod(queue.paused_names)
    all_queues = staticmethod(queue.all_names)
    queue_size = staticmethod(queue.size)
    queue_latency = staticmethod(queue.latency)
    clear_queue = staticmethod(queue.clear)
    queue_workflows = staticmethod(queue.workflows_on)
