"""A real server, started as a user would start it."""

import os
import socket
import subprocess
import sys
import time
import uuid

from tercet import Client


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def tercet(*arguments, **options):
    """Runs the command line to its end."""
    command = [sys.executable, "-m", "tercet", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


class Server:
    def __init__(self, folder, *flags, env=None):
        self.data, self.log = folder / "data", folder / "server.log"
        self.flags, self.env = flags, env or {}
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"

    def start(self):
        command = [sys.executable, "-m", "tercet", "serve", "--data", self.data, "--port", self.port, *self.flags]
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(map(str, command), stdout=log, stderr=log, env=os.environ | self.env)
        deadline = time.monotonic() + 600
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            time.sleep(0.05)
        self.kill()
        raise RuntimeError(f"The server did not start:\n{self.log.read_text()}")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def client(self, token):
        return Client(self.address, token=token)

    def operator(self):
        return self.client((self.data / "admin.token").read_text())

    def new_tenant_token(self):
        return self.operator().create_token("admin", role="admin", tenant=uuid.uuid4().hex)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
