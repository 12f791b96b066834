"""Shows compressed columns to the tests that search a whole database for some text."""

from receipt_sender.store.snapshots import SNAPSHOT

COLUMNS = {"receipts.snapshots": {"confirmed": SNAPSHOT}}


async def expanded(db, table):
    """The text of the table's compressed columns. It is empty for most tables."""
    documents = [
        form.expand(stored).decode()
        for column, form in COLUMNS.get(table, {}).items()
        for (stored,) in await db.fetch(f"SELECT {column} FROM {table} WHERE {column} IS NOT NULL")
    ]
    return "\n".join(sorted(documents))
