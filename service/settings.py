"""What an operator can set. Each field is also a CLIPSHIFT_* environment variable."""

import ipaddress
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from pydantic import (
    BeforeValidator,
    Field,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from clipshift.service.errors import SetupError
from clipshift.service.redis_url import normalised
from clipshift.service.spec import describe_invalid

DEFAULT_MODEL = "SigLIP2-B-16"


def _split_commas(value: object) -> object:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value


Names = Annotated[list[str], NoDecode, BeforeValidator(_split_commas)]
Keys = Annotated[list[SecretStr], NoDecode, BeforeValidator(_split_commas)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="CLIPSHIFT_", env_ignore_empty=True, hide_input_in_errors=True
    )

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    metrics_port: int = Field(9101, ge=0, le=65535)
    # Several keys may be valid at once, so that one can be replaced without a gap.
    api_key: Keys = []
    classify_key: Keys = []
    metrics_key: Keys = []

    data_dir: Path | None = platformdirs.user_data_path("clipshift")  # None: only in memory
    cache_dir: Path = platformdirs.user_cache_path("clipshift")
    redis_password: SecretStr = SecretStr("")  # taken literally, for URLs that have none
    redis_url: str | None = Field(None, repr=False)
    store_url: str | None = Field(None, repr=False)

    model: Names = Field([DEFAULT_MODEL], min_length=1)
    device: str = "auto"
    batch_size: int = Field(32, ge=1)
    learner_share: float = Field(0.15, gt=0, lt=1)
    task_cache_mb: int = Field(768, ge=1)
    pixel_cache_mb: int = Field(512, ge=0)
    thumbnail_cache_mb: int = Field(128, ge=0)

    request_timeout: float = Field(300, gt=0)
    client_timeout: float = Field(20, gt=0)
    max_pending_images: int = Field(2048, ge=1)
    max_pending_mb: int = Field(1024, ge=1)
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @field_validator("redis_url", "store_url")
    @classmethod
    def _with_password(cls, url: str | None, info: ValidationInfo) -> str | None:
        return url and normalised(url, info.data["redis_password"].get_secret_value())


def load_settings(**given: Any) -> Settings:
    """Those that were given override the environment."""
    try:
        return Settings(**{name: value for name, value in given.items() if value not in (None, [])})
    except ValidationError as error:
        raise SetupError(describe_invalid(error.errors()).message) from error


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
