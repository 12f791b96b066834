"""Settings that all services share. They come from the environment, `.env` or secret files."""

import os
import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FilePath,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from counterfoil_chassis.http.oauth import OAuthClient, TokenUrl
from counterfoil_chassis.http.urls import is_nearby
from counterfoil_contracts.review_views import Caller, Role

MIN_SECRET_LENGTH = 16


class SetupError(Exception):
    """A problem that only the operator can fix. Its text says how."""


def callers_by_secret(tokens: SecretStr) -> dict[str, Caller]:
    callers: dict[str, Caller] = {}
    entries = re.split(r"[,\r\n]", tokens.get_secret_value())
    for number, entry in enumerate(filter(None, map(str.strip, entries)), 1):
        parts = [part.strip() for part in entry.split(":", 2)]
        if len(parts) != 3 or not re.fullmatch(r"[\w. -]{1,64}", parts[0]):
            raise ValueError(f"entry {number} must be NAME:ROLE:SECRET, with a plain name")
        name, role, secret = parts
        if role.lower() not in tuple(Role):
            raise ValueError(f"the role in entry {number} must be one of {', '.join(Role)}")
        if len(secret) < MIN_SECRET_LENGTH or not secret.isascii():
            raise ValueError(f"{name}'s secret needs {MIN_SECRET_LENGTH} or more ASCII characters")
        if secret in callers:
            raise ValueError(f"{name} and {callers[secret].name} have the same secret")
        callers[secret] = Caller(name=name, role=Role(role.lower()))
    if not callers:
        raise ValueError("needs at least one NAME:ROLE:SECRET")
    return callers


def _checked_tokens(tokens: SecretStr) -> SecretStr:
    callers_by_secret(tokens)
    return tokens


Secret = Annotated[SecretStr, Field(min_length=MIN_SECRET_LENGTH)]
_Upper = BeforeValidator(lambda value: str(value).strip().upper())


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="COUNTERFOIL_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        validate_by_name=True,
        hide_input_in_errors=True,
        str_strip_whitespace=True,
    )


class KafkaSettings(Settings):
    kafka_bootstrap: str = Field(description="Brokers as `host:port`, separated by commas.")
    kafka_security_protocol: Annotated[
        Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], _Upper
    ] = Field(
        "PLAINTEXT",
        description="Required, unless each broker is on loopback or has a name without a dot.",
    )
    kafka_sasl_mechanism: Annotated[
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"], _Upper
    ] = Field("SCRAM-SHA-512", description="For the two SASL protocols.")
    kafka_username: str | None = Field(None, description="The SASL user.")
    kafka_password: SecretStr | None = Field(None, description="The SASL password.")
    kafka_oauth_token_url: TokenUrl | None = Field(
        None, description="For `OAUTHBEARER`: the endpoint that issues tokens."
    )
    kafka_oauth_client_id: str | None = Field(None, description="For `OAUTHBEARER`.")
    kafka_oauth_client_secret: SecretStr | None = Field(None, description="For `OAUTHBEARER`.")
    kafka_oauth_scope: str | None = Field(None, description="If the endpoint needs one.")
    kafka_oauth_extensions: str = Field(
        "",
        pattern=r"^([A-Za-z]+ *=[ -+\--~]+(, *|$))*$",
        description="SASL extensions as `name=value`, separated by commas.",
    )
    kafka_aws_region: str | None = Field(
        None, pattern=r"^[a-z0-9-]+$", description="For `AWS_MSK_IAM`: the cluster's region."
    )
    kafka_ca_file: FilePath | None = Field(None, description="Trust this CA, not the system's.")
    kafka_cert_file: FilePath | None = Field(
        None, description="A client certificate and its key, in one PEM file."
    )
    kafka_session_timeout_s: int = Field(
        10, ge=1, description="How long a dead replica keeps its partitions."
    )
    topic_prefix: str = Field(
        "", pattern=r"^[A-Za-z0-9._-]*$", description="Goes before each topic and group name."
    )
    topic_partitions: int = Field(6, ge=1, description="For topics that do not exist yet.")
    topic_retention_days: int = Field(
        400, ge=1, description="Keep it above the age of the oldest backup that you would restore."
    )
    topic_replication: int | None = Field(
        None, ge=1, description="For new topics. If unset: 3, or every broker of a smaller cluster."
    )

    @property
    def kafka_oauth(self) -> OAuthClient | None:
        url, client_id = self.kafka_oauth_token_url, self.kafka_oauth_client_id
        if not (url and client_id and self.kafka_oauth_client_secret):
            return None
        secret = self.kafka_oauth_client_secret.get_secret_value().strip()
        return OAuthClient(url, client_id, secret, self.kafka_oauth_scope, None)

    @model_validator(mode="after")
    def _plain_text_is_a_choice(self) -> Self:
        """Whoever can alter the traffic to a broker could forge a confirmation."""
        hosts = (re.sub(r":\d+$", "", each.strip()) for each in self.kafka_bootstrap.split(","))
        nearby = all(is_nearby(host.strip("[]")) for host in hosts)
        if not nearby and "kafka_security_protocol" not in self.model_fields_set:
            raise ValueError(
                "Kafka is on another machine, so set COUNTERFOIL_KAFKA_SECURITY_PROTOCOL: to SSL or"
                " SASL_SSL, or to PLAINTEXT if the brokers have no TLS and you trust the network"
            )
        return self

    @model_validator(mode="after")
    def _credentials_fit_the_protocol(self) -> Self:
        protocol = self.kafka_security_protocol
        mechanism = self.kafka_sasl_mechanism if protocol.startswith("SASL") else None
        if (mechanism == "OAUTHBEARER") != bool(self.kafka_oauth):
            raise ValueError(
                "COUNTERFOIL_KAFKA_OAUTH_TOKEN_URL, _CLIENT_ID and _CLIENT_SECRET go with a SASL"
                " protocol and COUNTERFOIL_KAFKA_SASL_MECHANISM=OAUTHBEARER: set them all, or none"
            )
        if (mechanism == "AWS_MSK_IAM") != bool(self.kafka_aws_region):
            raise ValueError(
                "COUNTERFOIL_KAFKA_AWS_REGION goes with a SASL protocol and"
                " COUNTERFOIL_KAFKA_SASL_MECHANISM=AWS_MSK_IAM: set all three, or none"
            )
        needs_password = mechanism not in (None, "OAUTHBEARER", "AWS_MSK_IAM")
        if needs_password != bool(self.kafka_username and self.kafka_password):
            raise ValueError(
                "COUNTERFOIL_KAFKA_USERNAME and COUNTERFOIL_KAFKA_PASSWORD go with a SASL value of"
                " COUNTERFOIL_KAFKA_SECURITY_PROTOCOL: set all three, or none"
            )
        if (self.kafka_ca_file or self.kafka_cert_file) and not protocol.endswith("SSL"):
            raise ValueError(
                "a Kafka certificate is set, but COUNTERFOIL_KAFKA_SECURITY_PROTOCOL has no TLS"
            )
        return self


class ServerSettings(Settings):
    """For anything that serves HTTP. A subclass gives `port` its own variable and default."""

    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int
    log_level: Annotated[Literal["DEBUG", "INFO", "WARNING", "ERROR"], _Upper] = Field(
        "INFO", description="`INFO` logs a line for each piece of evidence."
    )


class ServiceSettings(ServerSettings, KafkaSettings):
    """A subclass gives `database_url` its own variable, so one `.env` can serve all services."""

    database_url: SecretStr
    database_pool_size: int = Field(10, ge=3, description="Connections for each replica.")
    tokens: Annotated[SecretStr, AfterValidator(_checked_tokens)] = Field(
        description="Bearer tokens as `NAME:ROLE:SECRET`, separated by commas or line ends."
    )
    retention_days: int = Field(
        400,
        ge=1,
        le=36_500,
        description="How long routine evidence, provider events and closed cases are kept.",
    )
    otlp_endpoint: str | None = Field(
        None, description="An OTLP/HTTP collector's base URL. If unset, no traces are made."
    )

    @property
    def retention(self) -> timedelta:
        return timedelta(days=self.retention_days)


S = TypeVar("S", bound=BaseSettings)


def load(kind: type[S]) -> S:
    """Reads the settings, or raises `SetupError` naming each variable to fix."""
    secrets_dir = os.environ.get("COUNTERFOIL_SECRETS_DIR") or None
    if secrets_dir and not Path(secrets_dir).is_dir():
        raise SetupError(f"COUNTERFOIL_SECRETS_DIR: {secrets_dir} is not a directory")
    try:
        return kind(_secrets_dir=secrets_dir)
    except (SettingsError, UnicodeDecodeError) as error:
        raise SetupError(f"the settings cannot be read: {error}") from None
    except ValidationError as error:
        faults = [
            (f"{_variable(kind, str(fault['loc'][0]))}: " if fault["loc"] else "")
            + "".join(f"{part}: " for part in fault["loc"][1:])
            + ("is not set" if fault["type"] == "missing" else fault["msg"])
            for fault in error.errors()
        ]
        raise SetupError("\n".join(faults).replace("Value error, ", "")) from None


def _variable(kind: type[BaseSettings], name: str) -> str:
    return f"COUNTERFOIL_{name}".upper() if name in kind.model_fields else name.upper()
