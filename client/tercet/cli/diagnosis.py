"""The checks behind `tercet doctor`."""

import importlib.metadata
import os
import re
import shutil
import socket
import ssl
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tercet import Client, TercetError, Unauthenticated, Unavailable
from tercet.channel import is_loopback
from tercet.defaults import data_folder

_WAIT_SECONDS = 5
_LOW_DISK_BYTES = 10**9


@dataclass(frozen=True)
class Finding:
    check: str
    result: str  # ok, warning or failed
    detail: str


def diagnose(address: str | None, token: str | None, tls: bool | str) -> Iterator[Finding]:
    with Client(address, token=token, tls=tls, timeout_seconds=_WAIT_SECONDS) as client:
        findings = list(_server(client, token, tls))
    yield from findings
    if is_loopback(client.address):
        if findings[0].result == "failed":
            yield _packages()
        yield _folder(data_folder())


def _server(client: Client, token: str | None, tls: bool | str) -> Iterator[Finding]:
    answers = Finding("server", "ok", f"Tercet answers at {client.address}.")
    source = _token_source(client.address, token)
    try:
        spaces = client.spaces()
        largest = max(spaces, key=lambda space: space.notes, default=None)
        degraded = largest and client.recall("doctor", space=largest.name, limit=1).degraded
    except Unauthenticated:
        yield answers
        cause = f"The token from {source} is unknown there, expired or revoked" if source else "No token was found"
        way_out = "Set TERCET_TOKEN, or TERCET_DATA to the folder that holds this server's admin.token"
        yield Finding("token", "failed", f"{cause}. {way_out}.")
    except Unavailable as error:
        yield Finding("server", "failed", _unreachable(client.address, tls) or str(error))
    except TercetError as error:
        yield Finding("server", "failed", f"A call to {client.address} failed: {error}")
    else:
        yield answers
        yield Finding("token", "ok", f"The token from {source} is valid.")
        if degraded:
            yield Finding("recall", "failed", "The server cannot reach Chroma, so large spaces have only keywords.")
        elif largest:
            yield Finding("recall", "ok", "Recall works.")
    if not tls and not is_loopback(client.address):
        yield Finding("TLS", "warning", "The token and all messages travel unencrypted; see --tls and --ca.")


def _token_source(address: str, token: str | None) -> str:
    file = data_folder() / "admin.token"
    if token is not None:
        return "--token"
    if "TERCET_TOKEN" in os.environ:
        return "TERCET_TOKEN"
    return str(file) if is_loopback(address) and os.access(file, os.R_OK) else ""


def _unreachable(address: str, tls: bool | str) -> str:
    """What stands between this machine and the server, or "" if the fault lies further in."""
    if not (match := re.fullmatch(r"\[?(.+?)\]?:(\d{1,5})", address)) or int(match[2]) > 65535:
        return f"The address {address!r} must be HOST:PORT, such as 127.0.0.1:7411."
    try:
        plain = socket.create_connection((match[1], int(match[2])), _WAIT_SECONDS)
    except socket.gaierror, UnicodeError:
        return f"The host name {match[1]!r} is not known."
    except ConnectionRefusedError:
        return f"Nothing listens at {address}. Start `tercet serve` and wait for 'Serving', or set TERCET_ADDRESS."
    except OSError as error:
        return f"{address} cannot be reached: {error}."
    with plain:
        try:
            context = ssl.create_default_context(cafile=tls if isinstance(tls, str) else None)
        except ssl.SSLError:
            return f"The CA file {tls} holds no PEM certificate."
        context.set_alpn_protocols(["h2"])
        try:
            context.wrap_socket(plain, server_hostname=match[1]).close()
        except ssl.SSLCertVerificationError as error:
            if tls:
                return f"The server's certificate is not trusted ({error.verify_message}). Check --ca and the host."
        except OSError:
            return f"{address} does not speak TLS; drop --tls, --ca, TERCET_TLS and TERCET_CA." if tls else ""
    return "" if tls else f"{address} speaks TLS; pass --tls or --ca, or set TERCET_TLS or TERCET_CA."


def _packages() -> Finding:
    missing = []
    for requirement in importlib.metadata.requires("tercet") or ():
        if match := re.match(r"([\w.-]+).*extra == .server.", requirement):
            try:
                importlib.metadata.version(match[1])
            except importlib.metadata.PackageNotFoundError:
                missing.append(match[1])
    if missing:
        return Finding(
            "packages", "warning", f"To run the server here, install tercet[server]: {missing[0]} is absent."
        )
    return Finding("packages", "ok", "The server's packages are installed.")


def _folder(folder: Path) -> Finding:
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.exists(path))
    token, free = folder / "admin.token", shutil.disk_usage(nearest).free
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        return Finding("data folder", "warning", f"{nearest} is not a folder that you can write to; set TERCET_DATA.")
    if os.name == "posix" and token.exists() and token.stat().st_mode & 0o077:
        return Finding("data folder", "failed", f"Other users have access to {token}; make its mode 600.")
    if free < _LOW_DISK_BYTES:
        return Finding("data folder", "warning", f"The disk of {folder} has only {free // 10**6} MB free.")
    return Finding("data folder", "ok", f"{folder} is writable, with {free // 10**9:,} GB free.")
