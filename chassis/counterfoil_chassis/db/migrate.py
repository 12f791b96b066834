"""Brings a service's schema up to date from its plain SQL files."""

import ssl
from hashlib import sha256
from pathlib import Path
from typing import Any

import asyncpg

from counterfoil_chassis.db.database import Database
from counterfoil_chassis.db.tls import SYSTEM_AUTHORITIES, TlsFailed, is_tls_failure, tls_options
from counterfoil_chassis.runtime.settings import SetupError

_CHASSIS_MIGRATIONS = Path(__file__).with_name("migrations")

# Version 0.1 applied migrations with yoyo, whose table this is. A file is known by its name alone.
_CREATE_TABLE = """
CREATE TABLE IF NOT EXISTS _yoyo_migration (
    migration_hash varchar(64) PRIMARY KEY, migration_id varchar(255), applied_at_utc timestamp)
"""
_APPLIED = "SELECT migration_id FROM _yoyo_migration"
_MARK_APPLIED = "INSERT INTO _yoyo_migration VALUES (%s, %s, now() AT TIME ZONE 'UTC')"


def migrate(url: str, schema: str, directory: Path) -> list[str]:
    """Applies what is missing, each file in one transaction, and returns the files' names."""
    # Imported here because a running service never migrates, and need not load it.
    import psycopg

    options: dict[str, Any] = tls_options(url) | {"target_session_attrs": "read-write"}
    # psycopg brings its own OpenSSL, which does not know where this system keeps its authorities.
    if options.get("sslrootcert") == SYSTEM_AUTHORITIES:
        options["sslrootcert"] = ssl.get_default_verify_paths().cafile or SYSTEM_AUTHORITIES
    try:
        connection = psycopg.connect(url, autocommit=True, prepare_threshold=None, **options)
    except psycopg.OperationalError as error:
        if is_tls_failure(error):
            raise SetupError(f"cannot use the {schema} database: {TlsFailed(error)}") from None
        raise
    applied = []
    # Nothing is left on the session, since a pooler may give each transaction another one.
    with connection:
        run = connection.execute
        for file in _files(directory):
            with connection.transaction():
                run("SELECT pg_advisory_xact_lock(hashtext(%s))", [f"migrate {schema}"])
                # A service's role owns its schema, and may not create one even if it exists.
                if not run("SELECT FROM pg_namespace WHERE nspname = %s", [schema]).rowcount:
                    run(f'CREATE SCHEMA "{schema}"')
                run("SELECT set_config('search_path', %s, true)", [schema])
                run(_CREATE_TABLE)
                if (file.stem,) not in run(_APPLIED).fetchall():
                    run(file.read_bytes())
                    run(_MARK_APPLIED, [sha256(file.stem.encode()).hexdigest(), file.stem])
                    applied.append(file.stem)
    return applied


async def require_migrated(db: Database, directory: Path) -> None:
    try:
        applied = {row[0] for row in await db.fetch(_APPLIED)}
    except asyncpg.UndefinedTableError:
        applied = set()
    if missing := [file.stem for file in _files(directory) if file.stem not in applied]:
        raise SetupError(f"schema {db.schema} lacks {', '.join(missing)}: run counterfoil migrate")


def _files(directory: Path) -> list[Path]:
    return [*sorted(_CHASSIS_MIGRATIONS.glob("*.sql")), *sorted(directory.glob("*.sql"))]
