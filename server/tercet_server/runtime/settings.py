"""What an operator can set, validated at start."""

import ipaddress
import ssl
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    FilePath,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)
from sqlalchemy import exc, make_url

from tercet.defaults import DEFAULT_PORT, DEFAULT_RATE_LIMIT
from tercet.errors import InvalidInput
from tercet_server.common.retention import checked_rules

Port = Annotated[int, Field(ge=0, le=65535)]  # 0 takes a free one


class Settings(BaseModel, frozen=True, extra="forbid"):
    data: Path
    host: str = "127.0.0.1"
    port: Port = DEFAULT_PORT
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    allow_plaintext: bool = False
    database: str | None = Field(None, repr=False)
    chroma: str | None = None
    model: str | None = None  # By default, the model of the stored knowledge is kept.
    embedding_url: str | None = Field(None, pattern=r"^https?://\S+$", repr=False)
    embedding_key: str | None = Field(None, pattern=r"^[!-~]+$", repr=False)
    reranker: str | None = None
    lazy_model: bool = False  # Load the embedding model when knowledge is first used, and not at start.
    windows: dict[str, PositiveInt] = {}
    tokenizers: dict[str, FilePath] = {}
    summariser: str | None = None
    rate_limit: PositiveInt = DEFAULT_RATE_LIMIT
    retention: Annotated[dict[str, Any], AfterValidator(checked_rules)] = {}
    http_port: Port | None = None
    console_port: Port = 0
    metrics_port: Port | None = None
    otlp_endpoint: str | None = Field(None, pattern=r"^https?://\S+$")
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @field_validator("windows", "tokenizers", "retention", mode="before")
    @classmethod
    def _by_name(cls, pairs: Any) -> Any:
        if isinstance(pairs, dict):
            return pairs
        if not all("=" in pair for pair in pairs):
            raise ValueError("write it as NAME=VALUE")
        return dict(pair.split("=", 1) for pair in pairs)

    @field_validator("data")
    @classmethod
    def _expanded(cls, folder: Path) -> Path:
        return folder.expanduser()

    @field_validator("host")
    @classmethod
    def _an_address(cls, host: str) -> str:
        return "127.0.0.1" if host == "localhost" else str(ipaddress.ip_address(host.strip("[]")))

    @field_validator("database")
    @classmethod
    def _postgresql(cls, url: str | None) -> str | None:
        try:
            if url is None or make_url(url).get_backend_name() in ("postgresql", "postgres"):
                return url
        except exc.ArgumentError, ValueError:
            pass  # its message would quote the password
        raise ValueError("write it as postgresql://USER:PASSWORD@HOST:5432/DATABASE, or leave it out for SQLite")

    @model_validator(mode="after")
    def _safe_to_listen(self) -> Self:
        if bool(self.tls_cert) != bool(self.tls_key):
            raise InvalidInput("--tls-cert and --tls-key go together.")
        if self.tls_cert:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.tls_cert, self.tls_key, password="")
            except OSError as error:
                raise InvalidInput(
                    f"--tls-cert and --tls-key must be a PEM certificate and its own, unencrypted key ({error})."
                ) from None
        elif not (self.allow_plaintext or self.is_loopback):
            raise InvalidInput(
                f"On {self.host}, tokens and messages would cross the network unencrypted. "
                "Pass --tls-cert and --tls-key, or --allow-plaintext if something else encrypts them."
            )
        return self

    @classmethod
    def parse(cls, **options: Any) -> Self:
        try:
            return cls(**options)
        except ValidationError as error:
            first = error.errors()[0]
            name = ".".join(str(part) for part in first["loc"] if part != "[key]")
            raise InvalidInput(
                f"The setting {name} is not valid: {first['msg'].removeprefix('Value error, ')}"
            ) from None

    @property
    def database_url(self) -> str:
        return self.database or f"sqlite:///{quote(str(self.data / 'tercet.db'))}"

    @property
    def token_file(self) -> Path:
        return self.data / "admin.token"

    @property
    def address_file(self) -> Path:
        """Holds the gRPC address while a server runs on the data folder."""
        return self.data / "address"

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.host).is_loopback

    def address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"
