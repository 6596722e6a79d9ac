"""A real server, started as a user would start it."""

import contextlib
import os
import re
import subprocess
import sys
import time
import uuid
from pathlib import Path

import httpx
from sqlalchemy import text

from dependencies import Process, free_port
from tercet import Client
from tercet_server.storage.database import Database

__all__ = ["Proxy", "Server", "certificate", "eventually", "free_port", "tercet"]


def tercet(*arguments, **options):
    """Runs the command line to its end."""
    command = [sys.executable, "-m", "tercet", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **{"input": "", **options})


def certificate(folder):
    folder.mkdir(exist_ok=True)
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem -out cert.pem"
    names = "-subj /CN=tercet -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), *names.split()], cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem", folder / "key.pem"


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

    @property
    def http_url(self):
        return re.findall(r"HTTP API is at (https?://[\d.:]+)", self.log.read_text())[-1]

    @property
    def console_url(self):
        return re.findall(r"console is at (http://[\d.:]+)", self.log.read_text())[-1]

    def client(self, token):
        return Client(self.address, token=token)

    def operator(self):
        return self.client(self.token_file.read_text())

    def new_tenant_token(self):
        return self.operator().create_token("admin", role="admin", tenant=uuid.uuid4().hex)

    def rows(self, query, **values):
        """Runs SQL on the server's database."""
        with contextlib.closing(Database(self.database_url)) as database, database.write() as connection:
            result = connection.execute(text(query), values)
            return result.all() if result.returns_rows else None

    def megabytes(self, field):
        """VmRSS is its memory now, and VmHWM the peak."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", status)[1]) // 1024

    def bytes_read(self):
        """From files, whether or not the system had them cached."""
        return int(re.search(r"rchar: (\d+)", Path(f"/proc/{self.process.pid}/io").read_text())[1])

    def wait_until_idle(self):
        """Waits for its background work, such as feeding Chroma."""

        def ticks():
            return sum(map(int, Path(f"/proc/{self.process.pid}/stat").read_text().split()[13:15]))

        before = -100
        while (now := ticks()) - before > 5:
            before = now
            time.sleep(1)

    def reset_peak(self):
        """Sets VmHWM to the memory now, and gives that."""
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")
        return self.megabytes("VmRSS")


class Proxy(Process):
    """`tercet proxy`. Unless the flags name a server, it runs its own on `data`."""

    def __init__(self, folder, upstream, *flags, data=None):
        super().__init__(folder / "proxy.log")
        self.data, self.url, self.metrics_port = data or folder / "data", f"http://127.0.0.1:{self.port}", free_port()
        self.flags = ["--upstream", upstream, *flags, *([] if "--address" in flags else ["--data", self.data])]

    def start(self):
        ports = "--port", self.port, "--metrics-port", self.metrics_port
        return self.launch([sys.executable, "-m", "tercet", "proxy", *ports, *self.flags])

    def operator(self):
        return Client((self.data / "address").read_text(), token=(self.data / "admin.token").read_text())

    def metric(self, name):
        """`name` includes the labels."""
        lines = httpx.get(f"http://127.0.0.1:{self.metrics_port}/metrics", trust_env=False).text.splitlines()
        return sum(float(line.removeprefix(name)) for line in lines if line.startswith(f"{name} "))

    def requests(self, outcome):
        return self.metric(f'tercet_proxy_requests_total{{outcome="{outcome}"}}')


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.05)
    return result
