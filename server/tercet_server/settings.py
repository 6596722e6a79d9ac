"""What an operator can set, validated at start."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, FilePath, PositiveInt, ValidationError, field_validator

from tercet.defaults import DEFAULT_MODEL, DEFAULT_PORT
from tercet.errors import InvalidInput


class Settings(BaseModel, frozen=True, extra="forbid"):
    data: Path
    port: int = DEFAULT_PORT
    database: str | None = None
    chroma: str | None = None
    model: str = DEFAULT_MODEL
    windows: dict[str, PositiveInt] = {}
    tokenizers: dict[str, FilePath] = {}
    summariser: str | None = None

    @field_validator("windows", "tokenizers", mode="before")
    @classmethod
    def _by_model(cls, pairs: Any) -> Any:
        if isinstance(pairs, dict):
            return pairs
        if not all("=" in pair for pair in pairs):
            raise ValueError("write it as MODEL=VALUE")
        return dict(pair.split("=", 1) for pair in pairs)

    @classmethod
    def parse(cls, **options: Any) -> Self:
        try:
            return cls(**options)
        except ValidationError as error:
            first = error.errors()[0]
            raise InvalidInput(f"The setting {'.'.join(map(str, first['loc']))} is not valid: {first['msg']}") from None

    @property
    def database_url(self) -> str:
        return self.database or f"sqlite:///{self.data / 'tercet.db'}"
