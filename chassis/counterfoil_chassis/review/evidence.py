"""Reading back what `Transaction.record` appended."""

from collections.abc import Sequence

from counterfoil_chassis.db.database import Database
from counterfoil_contracts.review_views import Evidence


async def evidence_for(db: Database, subjects: Sequence[str]) -> dict[str, list[Evidence]]:
    found: dict[str, list[Evidence]] = {subject: [] for subject in subjects}
    query = "SELECT * FROM evidence WHERE subject = ANY($1::text[]) ORDER BY id"
    for row in await db.fetch(query, subjects):
        found[row["subject"]].append(Evidence.model_validate(dict(row)))
    return found


async def latest_evidence(db: Database, subject: str, kind: str) -> list[Evidence]:
    """One entry, or none."""
    query = "SELECT * FROM evidence WHERE subject = $1 AND kind = $2 ORDER BY id DESC LIMIT 1"
    return [Evidence.model_validate(dict(row)) for row in await db.fetch(query, subject, kind)]
