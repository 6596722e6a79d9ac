"""PostgreSQL and a Chroma server of the tests' own, on free loopback ports."""

import itertools
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psycopg

# Linux gives out ports from 32768 up by itself, so one of those could be taken before the program listens on it.
_PORTS = itertools.cycle(random.SystemRandom().sample(range(10_000, 32_768), 22_768))


def free_port():
    return next(port for port in _PORTS if can_bind(port))


def can_bind(port):
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def postgresql_programs():
    """The folder that holds initdb, or None. Debian keeps it off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


class Process:
    """A program that listens on `port`. It can be stopped and started again."""

    stop_signal = signal.SIGTERM

    def __init__(self, log):
        self.log, self.port = log, free_port()

    def launch(self, command, **options):
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(map(str, command), stdout=log, stderr=log, **options)
        deadline = time.monotonic() + 600
        while self.process.poll() is None and time.monotonic() < deadline:
            if self.ready():
                return self
            time.sleep(0.05)
        self.kill()
        raise RuntimeError(f"{type(self).__name__} did not start ({self.process.returncode}):\n{self.log.read_text()}")

    def ready(self):
        return listens(self.port)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


class PostgreSQL(Process):
    stop_signal = signal.SIGINT  # it does not wait for its clients

    def __init__(self):
        # It refuses to run as root, and another user cannot reach into pytest's folders.
        self._folder = Path(tempfile.mkdtemp(prefix="tercet-postgresql-"))
        self._as_user = []
        if os.getuid() == 0:
            shutil.chown(self._folder, "nobody")
            # Popen's own `user` forks, which runs gRPC's fork handlers, and those can kill the child.
            self._as_user = ["setpriv", "--reuid=nobody"]
        super().__init__(self._folder / "log")
        initdb = [postgresql_programs() / "initdb", "data", "-U", "tercet", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run([*self._as_user, *initdb, "--locale=C"], check=True, stdout=subprocess.DEVNULL, cwd=self._folder)

    def start(self):
        place = ["-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", ""]
        return self.launch([*self._as_user, postgresql_programs() / "postgres", *place, "-N", 300], cwd=self._folder)

    def ready(self):
        try:
            psycopg.connect(self._url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True

    def crash(self):
        """Stops it with no checkpoint, so that its next start is a recovery."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, database):
        return f"postgresql://tercet@127.0.0.1:{self.port}/{database}"

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)


class Chroma(Process):
    def __init__(self, folder):
        super().__init__(folder / "chroma.log")
        self.data, self.url = folder / "chroma", f"http://127.0.0.1:{self.port}"

    def start(self):
        program = Path(sys.executable).with_name("chroma")
        return self.launch([program, "run", "--path", self.data, "--host", "127.0.0.1", "--port", self.port])

    def stop(self):
        self.kill()  # on SIGTERM it waits for its clients
