"""The short fault test. `benchmarks/faults.py` is the long one."""

import resource

import grpc
import httpx
import psycopg
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import fuzzing
import swarm
import talk
from dependencies import Chroma, PostgreSQL, free_port
from servers import Server, eventually
from tercet import Unavailable


def test_nothing_is_lost_or_doubled_through_kills(tmp_path, storage_flags):
    with Server(tmp_path, *storage_flags) as server:
        found = swarm.through_kills(server, kills=2)
    assert found["acknowledged"] >= 3 * swarm.AGENTS
    assert not swarm.harm(found), found


@pytest.mark.setups("embedded")
def test_the_check_sees_a_lost_write(server):
    with swarm.Swarm(server) as agents:
        agents.work(2)
    lost = next(id for agent in agents.agents for id in agent.notes)
    server.rows("DELETE FROM notes WHERE id = :id", id=lost)
    assert agents.check()["lost"] == 1


def test_agents_outlive_a_replica_and_restarts_of_postgresql(tmp_path, postgresql, chroma):
    port = free_port()
    with PostgreSQL() as own, Server(tmp_path, "--database", own.new_database(), "--chroma", chroma.url) as first:
        second = first.replica(tmp_path / "second")
        second.flags += ("--metrics-port", port)
        with second:
            found = swarm.through_database_restarts(first, own, restarts=2)
            assert not swarm.harm(found), found
            found = swarm.through_replica_kills(first, second, kills=1)
            assert not swarm.harm(found), found
            assert found["refused"] == 0
            assert not (second.data / "admin.token").exists()

            own.stop()
            eventually(lambda: httpx.get(f"http://127.0.0.1:{port}/ready").status_code == 503)
            own.start()
            eventually(lambda: httpx.get(f"http://127.0.0.1:{port}/ready").status_code == 200)


def test_a_database_that_hangs_is_not_ready(shared_server):
    def serving():
        return health.Check(health_pb2.HealthCheckRequest()).status == health_pb2.HealthCheckResponse.SERVING

    with grpc.insecure_channel(shared_server.address) as channel:
        health = health_pb2_grpc.HealthStub(channel)
        with psycopg.connect(shared_server.database_url) as connection:
            connection.execute("LOCK TABLE tenants")
            eventually(lambda: not serving())
        eventually(serving)


def test_turns_go_on_with_keywords_while_chroma_is_down(tmp_path, postgresql):
    def turn(name):
        return memory.session(name, spaces=["team"]).assemble([talk.user("Zorblatt the cat")], budget=4000)

    def state():
        return httpx.get(f"http://127.0.0.1:{port}/ready").raise_for_status().json()

    port = free_port()
    with Chroma(tmp_path) as chroma:
        collections = f"{chroma.url}/api/v2/tenants/default_tenant/databases/default_database/collections"
        flags = "--database", postgresql.new_database(), "--chroma", chroma.url, "--metrics-port", port
        with Server(tmp_path, *flags) as server:
            memory = server.operator()
            cat, *_ = memory.remember_many(["Our cat Zorblatt", *(f"Invoice {n}" for n in range(330))], space="team")
            eventually(lambda: [each for each in httpx.get(collections).json() if each["metadata"]])  # it is fed
            assert not turn("before").report.degraded
            chroma.kill()
            eventually(lambda: memory.recall("cat", space="team").degraded)
            report = turn("during").report
            assert (report.degraded, list(report.notes)) == (True, [cat])
            eventually(lambda: state() == {"ready": True, "database": True, "chroma": False})
            chroma.start()
            eventually(lambda: state()["chroma"])
            assert not turn("after").report.degraded


def test_a_full_disk_gives_a_clear_error_and_no_damage(tmp_path):
    with Server(tmp_path) as server:
        memory = server.operator()
        session, stored = memory.session("coder"), []
        _, unlimited = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (2_000_000, unlimited))

        def fill():
            for n in range(100):
                message = talk.user(talk.prose(10_000, n))
                session.assemble([message], budget=2000)
                stored.append(message)

        with pytest.raises(Unavailable, match="disk is full"):
            fill()
        assert session.messages() == stored != []
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        session.assemble([talk.user("ConcurrencyLimit again")])
        assert session.messages() == [*stored, talk.user("ConcurrencyLimit again")]
        assert memory.verify(session).ok
        assert server.rows("PRAGMA integrity_check") == [("ok",)]


def test_malformed_requests_are_refused_plainly(tmp_path, storage_flags):
    server = fuzzing.capped(tmp_path, *storage_flags)
    try:
        statuses, failures = fuzzing.fuzz(server, 1500)
    finally:
        server.stop()
    assert failures == []
    assert min(statuses["OK"], statuses["INVALID_ARGUMENT"]) > 150
    assert server.process.returncode == 0
