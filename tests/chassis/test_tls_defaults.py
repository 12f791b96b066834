"""Which connections must be encrypted when the settings do not say."""

import pytest

from counterfoil_chassis.db.tls import tls_options
from counterfoil_chassis.http.urls import secure_url
from counterfoil_chassis.runtime.settings import KafkaSettings

CHECKED = {"sslmode": "verify-full", "sslrootcert": "system"}


@pytest.fixture(autouse=True)
def no_libpq_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("PGHOST", "PGHOSTADDR", "PGSSLMODE", "PGSSLROOTCERT"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("rest", "options"),
    [
        ("u:p@db.shop.example/c", CHECKED),
        ("postgres:5432/c", CHECKED),
        ("[2001:db8::1]:5432/c", CHECKED),
        ("localhost:5432,10.0.0.2:5432/c", CHECKED),
        ("localhost:p@db.shop.example/c", CHECKED),
        ("/c?host=db.shop.example", CHECKED),
        ("localhost/c?hostaddr=10.0.0.2", CHECKED),
        ("db.shop.example/c?sslrootcert=/ca.pem", {"sslmode": "verify-full"}),
        ("db.shop.example/c?sslmode=verify-full", {"sslrootcert": "system"}),
        ("db.shop.example/c?sslmode=disable", {}),
        ("db.shop.example/c?sslmode=require", {}),
        ("u:p@127.0.0.1:5432,LOCALHOST,[::1]:5433,[::1]/c", {}),
        ("%2Frun%2Fpostgresql/c", {}),
        ("/c?host=/run/postgresql", {}),
        ("/c?host=::1", {}),
        ("u@/c", {}),
    ],
)
def test_postgresql_is_verified_unless_it_is_local_or_the_url_chooses(rest, options):
    assert tls_options(f"postgresql://{rest}") == options


def test_libpqs_variables_and_its_usual_authority_file_count(monkeypatch, tmp_path):
    monkeypatch.setenv("PGHOST", "db.shop.example")
    assert tls_options("postgresql:///c") == CHECKED
    (tmp_path / ".postgresql").mkdir()
    (tmp_path / ".postgresql/root.crt").touch()
    assert tls_options("postgresql:///c") == {"sslmode": "verify-full"}
    monkeypatch.setenv("PGSSLMODE", "disable")
    assert tls_options("postgresql:///c") == {}


@pytest.mark.parametrize(
    "brokers", ["kafka.shop.example:9092", "localhost:9092, 10.0.0.2:9092", "[2001:db8::1]:9092"]
)
def test_a_distant_broker_is_used_without_tls_only_by_choice(brokers, monkeypatch):
    with pytest.raises(ValueError, match="set COUNTERFOIL_KAFKA_SECURITY_PROTOCOL"):
        KafkaSettings(_env_file=None, kafka_bootstrap=brokers)
    monkeypatch.setenv("COUNTERFOIL_KAFKA_SECURITY_PROTOCOL", "plaintext")
    settings = KafkaSettings(_env_file=None, kafka_bootstrap=brokers)
    assert settings.kafka_security_protocol == "PLAINTEXT"


def test_a_local_or_neighbouring_broker_needs_no_choice():
    settings = KafkaSettings(_env_file=None, kafka_bootstrap="127.0.0.1:1,[::1]:2,kafka:3")
    assert settings.kafka_security_protocol == "PLAINTEXT"


def test_an_ipv6_address_is_not_taken_for_a_neighbouring_container():
    assert secure_url("http://[::1]/token")
    with pytest.raises(ValueError, match="must be https"):
        secure_url("http://[2001:db8::1]/token")
