"""Three supervisors on hosts of their own, whose links to PostgreSQL fail without a word."""

import re
from contextlib import ExitStack

import pytest
from django.core.management import call_command
from django.db import connection

from fractor_django.models import SupervisorState, WorkItem
from fractor_django.store.backends.connect import database
from tests.faults import audit
from tests.faults.network import private_network
from tests.faults.servers import PostgresServer, connected_to
from tests.processes import until
from tests.sample import trace
from tests.sample.models import Entry
from tests.sample.workers import faults, remote
from tests.sample.workflows.chaos import Ledger

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

# The system's own timeouts take 15 minutes or more, so this tells ours from them on any machine.
PATIENCE = 100
# A commit that has changed such a row waits, with all its work done, for the test's lock.
STALL_COMMITS = """
    CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
    AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
    CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON sample_entry
    INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION stall();
    CREATE CONSTRAINT TRIGGER stall AFTER UPDATE ON fractor_item INITIALLY DEFERRED FOR EACH ROW
    WHEN (NEW.name = 'sample.Tick' AND NEW.state = 'succeeded') EXECUTE FUNCTION stall()"""


class Site:
    """A server, and hosts that each work the queue `default` and a queue named after them."""

    def __init__(self, network, cleanup, start, lease):
        self.network, self._cleanup, self._start, self._lease = network, cleanup, start, lease
        self.servers, self.workers = [], []
        self.use(self.add_server())
        call_command("migrate", verbosity=0)

    def add_server(self, primary=None):
        address = self.network.address_for(len(self.servers))
        self.servers.append(PostgresServer(address=address, primary=primary))
        self._cleanup.callback(self.servers[-1].remove)
        return self.servers[-1]

    def use(self, server):
        where = {"HOST": "127.0.0.1", "PORT": server.port, "USER": "postgres", "NAME": "postgres"}
        self._cleanup.enter_context(connected_to(**where))

    def start_hosts(self, delays=(0, 0, 0), threads=1, **options):
        for host, delay in enumerate(delays):
            routes = [self.network.route(host, server, delay) for server in self.servers]
            addresses, ports = (",".join(map(str, each)) for each in zip(*routes, strict=True))
            own = {"HOST": addresses, "PORT": ports}
            own["OPTIONS"] = {"application_name": f"host{host}", **options}
            worker = self._start(
                *("fractor_worker", "--processes", 1, "--threads", threads),
                *("--queues", f"default,host{host}"),
                prefix=self.network.prefix(host),
                DATABASES={"default": connection.settings_dict | own},
                FRACTOR={"LEASE": self._lease} if self._lease else {},
            )
            self.workers.append(worker)
            self._cleanup.callback(worker.kill)
        self.await_each_host()

    def await_each_host(self):
        """Each host runs a job, has a fresh heartbeat, and listens for work."""
        since = database().now()
        for item in [faults.Errand.enqueue(queue=f"host{host}") for host in range(3)]:
            assert item.wait(PATIENCE).success
        beating = SupervisorState.objects.filter(heartbeat_at__gt=since)
        pids = {worker.pid for worker in self.workers}
        until(lambda: set(beating.values_list("pid", flat=True)) == pids, PATIENCE, every=0.1)
        until(lambda: len(set(sessions("query = 'LISTEN fractor'"))) == 3, PATIENCE, every=0.1)

    def await_both_ends_giving_up(self, host):
        until(lambda: f"host{host}" not in sessions(), PATIENCE, every=0.1)
        # The dispatcher, the heartbeat and the maintenance thread each say so.
        complaints = ["Waiting for the database", "Could not send a heartbeat"]
        complaints.append("Could not (?!send|vacuum)")
        worker = self.workers[host]
        until(lambda: all(re.search(x, worker.output) for x in complaints), PATIENCE, every=0.1)


def sessions(condition="true"):
    return database().column(f"SELECT application_name FROM pg_stat_activity WHERE {condition}")


def entries():
    return sorted(Entry.objects.values_list("account", flat=True))


@pytest.fixture(
    params=[
        pytest.param((True, 3), id="short lease"),
        pytest.param((True, None), id="default settings", marks=pytest.mark.soak),
        pytest.param((False, 3), id="loopback", marks=pytest.mark.soak),
    ]
)
def site(postgresql_only, start, request):
    namespaces, lease = request.param
    with private_network(3, namespaces) as network, ExitStack() as cleanup:
        yield Site(network, cleanup, start, lease)
        left = WorkItem.objects.exclude(state="succeeded")
        print("Unfinished:", *left.values_list("name", "state", "blocked_for", "supervisor_id"))


def test_links_that_fall_silent_in_a_commit_or_under_a_lock_lose_and_repeat_nothing(site, topic):
    with connection.cursor() as cursor:
        cursor.execute(STALL_COMMITS)
    site.start_hosts(threads=4)
    db = database()
    # Host 1 has locks in two open transactions, one of which is in the middle of a query.
    held = [f"{topic} busy", f"{topic} idle"]
    for account in held:
        remote.book_under_lock.using(queue="host1").enqueue(account, "busy" in account)
    until(lambda: all(map(trace.notes, held)) and sessions("wait_event = 'PgSleep'"))
    # Host 0 is committing an atomic job, an atomic step, and the record of a plain job.
    db.execute("SELECT pg_advisory_lock(1)")
    remote.book_at_once.using(queue="host0").enqueue("job")
    remote.book_in_steps.using(queue="host0").enqueue("step")
    until(lambda: len(sessions("wait_event = 'advisory'")) == 2)
    faults.Tick.enqueue([topic, 0, 0], queue="host0")
    until(lambda: len(sessions("wait_event = 'advisory'")) == 3)
    site.network.cut(0)
    site.network.cut(1)
    db.execute("SELECT pg_advisory_unlock(1)")
    until(lambda: entries() == ["job", "step 0"])

    site.await_both_ends_giving_up(0)
    site.await_both_ends_giving_up(1)
    assert not db.value("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'")
    # Host 2 takes their work back, and has no queue to run it on.
    until(lambda: "running" not in audit.states(), PATIENCE, every=0.1)
    for account in held:
        trace.open_gate(account)
    site.network.mend(0)
    site.network.mend(1)
    audit.drained(PATIENCE)
    assert entries() == sorted([*held, "job", "step 0", "step 1"])
    assert len(trace.notes(topic)) == 1
    assert audit.states().keys() == {"succeeded"}
    site.await_each_host()


def test_work_goes_on_over_slow_links_and_through_a_failover(site, topic):
    primary, standby = site.servers[0], site.add_server(primary=site.servers[0])
    db = database()
    db.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
    db.execute("SELECT pg_reload_conf()")
    until(lambda: db.value("SELECT sync_state FROM pg_stat_replication") == "sync")
    site.start_hosts(delays=(0, 0, 0.02), target_session_attrs="read-write", connect_timeout=2)
    run = Ledger(account=topic, size=100).enqueue()
    for number in range(60):
        queue = f"host{number % 3}" if number < 9 else "default"
        remote.book_at_once.using(queue=queue).enqueue("job", number)
        remote.book_in_steps.using(queue=queue).enqueue("step", number)
    # Host 0 is in the middle of an atomic job, whatever the others have reached.
    remote.book_under_lock.using(queue="host0").enqueue(f"{topic} held", True)
    until(lambda: sessions("wait_event = 'PgSleep'"), PATIENCE)
    committed = set(Entry.objects.values_list("id", "account", "number"))

    site.network.silence(primary)
    site.use(standby)
    primary.crash()
    standby.promote()
    trace.open_gate(f"{topic} held")
    until(lambda: run.wait(2 * PATIENCE).state == "succeeded" or run.replay() < 0, PATIENCE)
    audit.drained(PATIENCE)
    assert committed <= set(Entry.objects.values_list("id", "account", "number"))
    for account, count in {"job": 60, "step 0": 60, "step 1": 60, f"{topic} held": 1}.items():
        assert Entry.objects.filter(account=account).count() == count
    assert not WorkItem.objects.exclude(state="succeeded").exists()
    assert audit.bookkeeping_violations() + audit.ledger_violations() == []
    site.await_each_host()
