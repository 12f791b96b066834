"""A migration that is killed at any moment is mended by running it again."""

from contextlib import suppress
from itertools import count

import psycopg
import pytest

from counterfoil_chassis.db.migrate import migrate
from tests.chassis.notes import MIGRATIONS, SERVICE


class Killed(BaseException):
    pass


def dying_after(statements):
    """`Cursor.execute` in a process that is killed once it has sent so many."""
    execute = psycopg.Cursor.execute

    def dying(cursor, *args, **options):
        nonlocal statements
        execute(cursor, *args, **options)
        if not (statements := statements - 1):
            cursor.connection.close()
            raise Killed
        return cursor

    return dying


@pytest.mark.slow
def test_a_kill_after_any_statement_is_mended_by_running_it_again(database_url, monkeypatch):
    left_to_do = set()
    for statements in count(1):
        target = database_url, f"notes_{statements}", SERVICE.migrations
        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(psycopg.Cursor, "execute", dying_after(statements))
            migrate(*target)
            break
        left_to_do.add(tuple(migrate(*target)))
    assert left_to_do >= {tuple(MIGRATIONS[done:]) for done in range(len(MIGRATIONS))}
