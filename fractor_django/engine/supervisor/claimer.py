"""The part of the dispatcher that claims work for the pools."""

from fractor_django.store.backends.connect import database, transact
from fractor_django.store.backends.database import Database
from fractor_django.store.items.claim import MOST_QUEUES, Claimant, Claimed, claim, ready_queues
from fractor_django.store.limits import foreign
from fractor_django.store.runs.stretches import claim_followers

from .mailbox import Delivery, Mailbox, Order
from .recorder import Recorder

MOST_CLAIMED = 4000
# While one supervisor works off a claim, a peer's later turns overtake it, so these are smaller.
MOST_IN_TURNS = 1000
# With this many completions that cannot be recorded nothing is claimed, as all would run again.
MOST_DEFERRED = 2000


class Claimer:
    """The filler of the pools' orders. It knows each pool by its index in the mailbox."""

    def __init__(self, mailbox: Mailbox, claimant: Claimant, recorder: Recorder) -> None:
        #: The pools whose queues were empty after the last claim. Clear it when there may be more.
        self.empty: set[int] = set()
        #: How many items a pool gets in one transaction, at most.
        self.most = MOST_CLAIMED
        self._mailbox, self._claimant, self._recorder = mailbox, claimant, recorder

    def with_demand(self) -> set[int]:
        """The pools that want more work."""
        claiming = self._mailbox.claiming and len(self._recorder.deferred) < MOST_DEFERRED
        orders = self._mailbox.orders if claiming else []
        return {index for index, order in enumerate(orders) if order.wanted > order.delivered}

    def claim(self, db: Database, queues: list[str] | None = None) -> list[Delivery]:
        """Claim in the caller's transaction, from `queues` or else from all that are ready."""
        self.empty.clear()
        deliveries: list[Delivery] = []
        for index in self.with_demand():
            order = self._mailbox.orders[index]
            queues = ready_queues(db, self._claimant.id) if queues is None else queues
            served = [queue for queue in queues if order.queues is None or queue in order.queues]
            at_once = MOST_IN_TURNS if self._claimant.turns.active else MOST_CLAIMED
            most = min(order.wanted - order.delivered, at_once, self.most)
            set_aside, first = 0, len(deliveries)
            while served and most > 0:
                heads, served = served[:MOST_QUEUES], served[MOST_QUEUES:]
                claimed = claim(
                    db, self._claimant, heads, most, order.slots, order.per_slot, order.sized_for
                )
                deliveries.append((index, claimed))
                most -= len(claimed.claims)
                set_aside += claimed.set_aside
            if most > 0 and not set_aside:
                self.empty.add(index)
                self._add_followers(db, order, [claimed for _, claimed in deliveries[first:]])
        return deliveries

    def _add_followers(self, db: Database, order: Order, rounds: list[Claimed]) -> None:
        """Only where no work waits for a slot. Otherwise jobs take turns, and share commits."""
        if sum([len(claimed.claims) for claimed in rounds]) <= order.idle_slots:
            for claimed in rounds:
                for head in claimed.claims:
                    if claims := claim_followers(db, self._claimant.id, head, order.followers):
                        claimed.followers[head.id] = claims

    def deliver(self, deliveries: list[Delivery]) -> None:
        """Hand claims to the main loop, once their transaction has committed."""
        for index, claimed in deliveries:
            self._recorder.unrecorded.update([each.id for each in claimed.every_claim])
            self._recorder.unsettled |= claimed.unsettled
            if claimed.claims:
                self._mailbox.orders[index].delivered += len(claimed.claims)
                self._mailbox.deliveries.append((index, claimed))
                self._mailbox.wake_loop()


def set_foreign_work_aside(claimant: Claimant) -> bool:
    """A duty: move a page of work whose code this host lacks out of the way of its claims."""
    if not (names := set(claimant.foreign)):
        return False
    with (db := database()).by_indexes():
        item_ids = foreign.in_the_way(db, claimant.turns, names, ready_queues(db, claimant.id))
    return bool(item_ids and transact(lambda db: foreign.set_aside(db, item_ids)))
