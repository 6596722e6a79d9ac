"""A real server, started as a user would start it."""

import os
import subprocess
import sys
import uuid

from dependencies import Process, free_port
from tercet import Client

__all__ = ["Server", "free_port", "tercet"]


def tercet(*arguments, **options):
    """Runs the command line to its end."""
    command = [sys.executable, "-m", "tercet", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


class Server(Process):
    def __init__(self, folder, *flags, env=None):
        super().__init__(folder / "server.log")
        self.data, self.flags, self.env = folder / "data", flags, env or {}
        self.address, self.token_file = f"127.0.0.1:{self.port}", self.data / "admin.token"
        self.shared = "--database" in flags
        self.database_url = flags[flags.index("--database") + 1] if self.shared else f"sqlite:///{self.data}/tercet.db"

    def start(self, **options):
        command = [sys.executable, "-m", "tercet", "serve", "--data", self.data, "--port", self.port, *self.flags]
        return self.launch(command, env=os.environ | self.env, **options)

    def replica(self, folder):
        """Another server on the same PostgreSQL and Chroma, not yet started."""
        replica = Server(folder, *self.flags, env=self.env)
        replica.token_file = self.token_file
        return replica

    def client(self, token):
        return Client(self.address, token=token)

    def operator(self):
        return self.client(self.token_file.read_text())

    def new_tenant_token(self):
        return self.operator().create_token("admin", role="admin", tenant=uuid.uuid4().hex)
