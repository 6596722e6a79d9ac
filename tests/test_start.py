import socket
import stat

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from servers import free_port, tercet
from tercet import Client, PermissionDenied, Unavailable


@pytest.mark.parametrize("name", ["admin.token", "tercet.db", "tercet.db-wal"])
def test_the_operator_token_and_the_database_are_private(server, name):
    assert stat.S_IMODE((server.data / name).stat().st_mode) == 0o600


@pytest.mark.parametrize("secret", ["", "tct_wrong", "密码"])
def test_a_wrong_token_is_refused(server, secret):
    with pytest.raises(PermissionDenied, match="token"):
        server.client(secret).create_token("eve")


def test_health_needs_no_token_and_reflection_does(server, token):
    with grpc.insecure_channel(server.address) as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health_pb2.HealthCheckResponse.SERVING
        describe = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
        question = [reflection_pb2.ServerReflectionRequest(list_services="")]
        with pytest.raises(grpc.RpcError) as refusal:
            next(describe(iter(question)))
        assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED
        answer = next(describe(iter(question), metadata=[("authorization", f"Bearer {token}")]))
        assert "tercet.v1.Sessions" in [service.name for service in answer.list_services_response.service]


def test_a_server_that_is_down_is_named():
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(Unavailable, match=f"{address}.*tercet serve"):
        Client(address, token="any").create_token("coder")


def test_a_data_folder_in_use_stops_the_second_server(server):
    second = tercet("serve", "--data", server.data, "--port", free_port())
    assert second.returncode == 1
    assert second.stderr.count("\n") == 1
    assert "in use by another server" in second.stderr


def test_a_port_in_use_stops_the_server_before_it_writes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        second = tercet("serve", "--data", tmp_path / "data", "--port", taken.getsockname()[1])
    assert second.returncode == 1
    assert second.stderr.count("\n") == 1
    assert "--port" in second.stderr
    assert not (tmp_path / "data").exists()
