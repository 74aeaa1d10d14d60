"""Server settings. Each comes from a command-line option or from `FUSEREID_<NAME>`."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from fusereid.errors import FusereidError, explain
from fusereid_server.storage.index.shortlist import EXACT_UP_TO

Role = Literal["read", "write", "admin"]
_KEY = re.compile(r"([\w.@-]{1,64}):(read|write|admin):([!-~]{16,})", re.ASCII)


class Key(BaseModel):
    name: str
    """Stands for the key in logs."""
    role: Role
    secret: SecretStr


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="FUSEREID_", env_ignore_empty=True, frozen=True, allow_inf_nan=False, hide_input_in_errors=True
    )

    gallery: Annotated[str, BeforeValidator(str)] = Field("gallery", repr=False)
    """A folder, or a Redis URL, which may hold a password."""
    model: Path | None = None
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    keys: Annotated[list[Key], NoDecode] = []
    retention_days: float | None = Field(None, gt=0)
    camera_correction: bool = True
    """Whether each camera's look is taken out of the distances."""
    linking: bool = True
    """Whether crops are linked into sightings and identities. False also deletes the links that were made."""
    exact_up_to: int = Field(EXACT_UP_TO, ge=0)
    """Raising it keeps search exact for longer, at 1 KB of memory a crop and a slower query."""
    max_requests: int = Field(48, ge=1)
    """In progress at once, for uploads and for everything else. Raising it trades 429s for waiting."""
    stall_seconds: float = Field(10, gt=0)
    """The longest silence in an upload. The whole upload may take six times this."""

    @classmethod
    def load(cls, **options: Any) -> Self:
        """Options that are None fall back to the environment."""
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            raise FusereidError(explain(error.errors())) from None

    @field_validator("keys", mode="before")
    @classmethod
    def _read_keys(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        found = [_KEY.fullmatch(text.strip()) for text in value.split(",")]
        keys = [Key.model_validate(dict(zip(Key.model_fields, each.groups(), strict=True))) for each in found if each]
        if len(keys) < len(found):
            raise ValueError(
                "write FUSEREID_KEYS as name:role:secret, with commas between keys. "
                "The role is read, write or admin, and a secret has at least 16 characters"
            )
        if len({key.secret for key in keys}) < len(keys):
            raise ValueError("two keys have the same secret")
        return keys

    @model_validator(mode="after")
    def _not_exposed(self) -> Self:
        if not self.keys and not is_loopback(self.host):
            raise ValueError(f"refusing to listen on {self.host!r} without API keys; set FUSEREID_KEYS")
        return self


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False
