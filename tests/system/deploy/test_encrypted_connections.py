"""A real broker and a real PostgreSQL that want TLS and passwords, with every secret in a file."""

import asyncio
import os

import pytest
import trustme
from aiokafka import AIOKafkaConsumer
from aiokafka.errors import KafkaError
from cryptography.hazmat.primitives import serialization

from counterfoil_chassis.db import tls
from counterfoil_chassis.db.database import open_database
from counterfoil_chassis.db.migrate import migrate
from counterfoil_chassis.http.client import open_client
from counterfoil_chassis.kafka.clients import client_options, open_admin
from counterfoil_chassis.kafka.topics import create_topics
from counterfoil_chassis.runtime.service import running
from counterfoil_chassis.runtime.settings import KafkaSettings, SetupError, load
from counterfoil_contracts.topics import Topic
from counterfoil_sandbox.kafka import Kafka
from counterfoil_sandbox.postgres import Postgres, create_database, create_roles
from counterfoil_sandbox.process import HOST, free_port
from counterfoil_sandbox.simulators.mail import samples
from event_ingest.service import SERVICE
from tests.ingest.config import ingest_settings

PASSWORD = "a-kafka-password"
DSN_SECRET = "a-secret-for-bounces"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """ca.pem signed server.pem and client.pem, which hold their keys. other.pem signed nothing."""
    directory = tmp_path_factory.mktemp("certificates")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.pem")
    trustme.CA().cert_pem.write_to_path(directory / "other.pem")
    for name in ("server", "client"):
        issued = authority.issue_cert(HOST)
        # Kafka reads only PKCS #8.
        key = serialization.load_pem_private_key(
            issued.private_key_pem.bytes(), None
        ).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        (directory / f"{name}.pem").write_bytes(key + issued.cert_chain_pems[0].bytes())
    return directory


@pytest.fixture(scope="module")
def listeners(certificates, tmp_path_factory):
    broker = Kafka(tmp_path_factory.mktemp("kafka"), scram_users={"counterfoil": PASSWORD})
    addresses = {name: f"{HOST}:{free_port()}" for name in ("SASL_SSL", "SSL")}
    broker.properties["listeners"] += "".join(f",{name}://{at}" for name, at in addresses.items())
    login = "org.apache.kafka.common.security.{}LoginModule required {};"
    broker.properties |= {
        "listener.security.protocol.map": (
            "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL"
        ),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": certificates / "server.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificates / "ca.pem",
        "listener.name.ssl.ssl.client.auth": "required",
        "listener.name.sasl_ssl.sasl.enabled.mechanisms": "SCRAM-SHA-512,PLAIN",
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": login.format("scram.Scram", ""),
        "listener.name.sasl_ssl.plain.sasl.jaas.config": login.format(
            "plain.Plain", f'user_counterfoil="{PASSWORD}"'
        ),
    }
    broker.start()
    yield addresses
    broker.kill()


@pytest.fixture(scope="module")
def database(certificates, tmp_path_factory):
    """Ingest's URL, less the name of its authority, on a server that refuses plain connections."""
    directory = tmp_path_factory.mktemp("postgres")
    files = {
        "server.pem": (certificates / "server.pem").read_text(),
        "pg_hba.conf": "hostssl all all 127.0.0.1/32 scram-sha-256\n",
    }
    with Postgres(directory) as server:
        server.stop()
        owner = server.data.stat()
        for name, text in files.items():
            path = server.data / name
            path.write_text(text)
            path.chmod(0o600)
            os.chown(path, owner.st_uid, owner.st_gid)
        server.settings |= {
            "ssl": "on",
            "ssl_cert_file": "server.pem",
            "ssl_key_file": "server.pem",
        }
        server.start()
        urls = create_roles(create_database(server.url, "counterfoil"), {"ingest": "p@ss/word"})
        yield f"{urls['ingest']}?sslmode=verify-full&sslrootcert={certificates}/"


@pytest.fixture
def kafka_settings(listeners, certificates):
    def build(protocol, authority="ca.pem", **more):
        return KafkaSettings(
            _env_file=None,
            kafka_bootstrap=listeners[protocol],
            kafka_security_protocol=protocol,
            kafka_ca_file=certificates / authority,
            **more,
        )

    return build


@pytest.fixture
def settings_from_files(listeners, certificates, database, tmp_path, monkeypatch):
    def read(authority):
        for name, value in {
            "INGEST_DATABASE_URL": database + authority,
            "KAFKA_PASSWORD": PASSWORD,
            "TOKENS": "ada:operator:an-operators-secret",
            "ADDRESS_KEY": "a-key-for-addresses",
            "DSN_WEBHOOK_SECRETS": DSN_SECRET,
        }.items():
            (tmp_path / f"COUNTERFOIL_{name}").write_text(value + "\n")
        for name, value in {
            "SECRETS_DIR": tmp_path,
            "INGEST_PORT": 0,
            "KAFKA_BOOTSTRAP": listeners["SASL_SSL"],
            "KAFKA_SECURITY_PROTOCOL": "SASL_SSL",
            "KAFKA_USERNAME": "counterfoil",
            "KAFKA_CA_FILE": certificates / "ca.pem",
            "TOPIC_PARTITIONS": 1,
        }.items():
            monkeypatch.setenv(f"COUNTERFOIL_{name}", str(value))
        monkeypatch.chdir(tmp_path)
        return load(SERVICE.settings)

    return read


async def brokers_seen(settings):
    async with open_admin(settings) as admin:
        return len((await admin.describe_cluster())["brokers"])


async def test_a_service_migrates_stores_and_publishes_over_tls(settings_from_files):
    settings = settings_from_files("ca.pem")
    migrate(settings.database_url.get_secret_value(), "ingest", SERVICE.migrations)
    await create_topics(settings)
    async with running(SERVICE, settings) as url, open_client() as http:
        headers = {"Authorization": f"Bearer {DSN_SECRET}"}
        reply = await http.post(f"{url}/v1/webhooks/dsn", content=samples.report(), headers=headers)
        assert reply.status_code == 200
        async with AIOKafkaConsumer(
            Topic.EMAIL_EVENTS.value, auto_offset_reset="earliest", **client_options(settings)
        ) as consumer:
            record = await asyncio.wait_for(consumer.getone(), 90)
    assert b'"bounced"' in record.value


async def test_a_database_of_another_authority_is_refused(settings_from_files):
    with pytest.raises(SetupError, match="CERTIFICATE_VERIFY_FAILED"):
        async with asyncio.timeout(60), running(SERVICE, settings_from_files("other.pem")):
            pass


@pytest.fixture
def distant(monkeypatch):
    """Has our own servers on loopback treated as if they were on another machine."""
    monkeypatch.setattr(tls, "is_loopback", lambda _: False)


async def is_encrypted(url):
    """Connects as the migration does, and then as a service does."""
    await asyncio.to_thread(migrate, url, "ingest", SERVICE.migrations)
    async with open_database(url, "ingest") as db:
        return await db.fetchval("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")


async def assert_refused_with_advice(url, advice):
    with pytest.raises(SetupError, match=advice):
        await asyncio.to_thread(migrate, url, "ingest", SERVICE.migrations)
    with pytest.raises(SetupError, match=advice):
        async with asyncio.timeout(60), running(SERVICE, ingest_settings(database_url=url)):
            pass


async def test_a_distant_databases_certificate_is_checked_by_default(
    distant, database, certificates, monkeypatch
):
    url = database.partition("?")[0]
    await assert_refused_with_advice(url, "add sslrootcert=")
    assert await is_encrypted(f"{url}?sslrootcert={certificates}/ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "ca.pem"))
    assert await is_encrypted(url)
    await assert_refused_with_advice(url.replace(HOST, "localhost"), "add sslrootcert=")


async def test_a_distant_database_without_tls_is_used_only_by_choice(distant, database_url):
    await assert_refused_with_advice(database_url, "add sslmode=disable")
    assert await is_encrypted(f"{database_url}?sslmode=disable") is False


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-512", "PLAIN"])
async def test_sasl_needs_the_right_password_and_authority(kafka_settings, mechanism):
    user = {"kafka_sasl_mechanism": mechanism, "kafka_username": "counterfoil"}
    assert await brokers_seen(kafka_settings("SASL_SSL", kafka_password=PASSWORD, **user)) == 1
    with pytest.raises(KafkaError):
        await brokers_seen(kafka_settings("SASL_SSL", kafka_password="mistyped", **user))
    with pytest.raises(KafkaError):
        await brokers_seen(kafka_settings("SASL_SSL", "other.pem", kafka_password=PASSWORD, **user))


async def test_a_client_certificate_is_presented(kafka_settings, certificates):
    assert await brokers_seen(kafka_settings("SSL", kafka_cert_file=certificates / "client.pem"))
    with pytest.raises(KafkaError):
        await brokers_seen(kafka_settings("SSL"))
