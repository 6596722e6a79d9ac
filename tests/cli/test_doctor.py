import json
import shutil
import subprocess

import pytest

from servers import Server, free_port

pytestmark = pytest.mark.usefixtures("connected")


@pytest.fixture
def failures(run):
    def check(*flags):
        findings = json.loads(run("doctor", "--json", *flags, code=1))
        return {finding["check"]: finding["detail"] for finding in findings if finding["result"] == "failed"}

    return check


def test_a_sound_set_up_passes(run, memory, token):
    memory.remember("A note", space="team")
    printed = run("doctor")
    assert [line.split()[0] for line in printed.splitlines()[1:]] == ["server", "token", "recall", "data"]
    assert token not in printed


def test_each_fault_is_named(run, failures, server, monkeypatch, tmp_path):
    assert "Nothing listens" in failures("--address", f"127.0.0.1:{free_port()}")["server"]
    assert "does not speak TLS" in failures("--tls")["server"]
    assert "seems not to use TLS" in run("notes", "spaces", "--tls", code=1)
    assert "from --token is unknown" in failures("--token", "wrong")["token"]
    monkeypatch.delenv("TERCET_TOKEN")
    assert "No token was found" in failures()["token"]
    shutil.copy(server.data / "admin.token", tmp_path)
    (tmp_path / "admin.token").chmod(0o644)
    assert list(failures()) == ["data folder"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is needed to make a certificate")
def test_a_server_with_tls_is_recognised(run, failures, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    subject = ["-subj", "/CN=tercet", "-addext", "subjectAltName=IP:127.0.0.1"]
    making = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", cert, *subject]
    subprocess.run(making, check=True, capture_output=True)
    with Server(tmp_path, "--tls-cert", cert, "--tls-key", key) as server:
        flags = "--address", server.address, "--token", (server.data / "admin.token").read_text()
        assert "speaks TLS" in failures(*flags)["server"]
        assert "not trusted" in failures(*flags, "--tls")["server"]
        assert "a server with TLS" in run("notes", "spaces", *flags, code=1)
        assert "may not be trusted" in run("notes", "spaces", *flags, "--tls", code=1)
        run("doctor", *flags, "--ca", cert)
