"""The bench must not credit a wrong result, or call a missed target met."""

from unittest.mock import patch

import pytest

from bench import results, summary
from bench.lab import WrongResult
from bench.payments import Checkout, require_confirmed
from bench.rows import ROWS, stages


def event(payment, **changes):
    received = [{"amount": amount} for amount in payment.amounts]
    ids = {"payment_id": payment.message["payment_id"], "tx_hash": payment.tx_hash}
    return {**ids, "received": received, **changes}


def test_only_the_exact_confirmations_count():
    checkout = Checkout()
    paid, underpaid = payments = [checkout.pay("three_legs"), checkout.pay("underpaid")]
    require_confirmed(payments, [event(paid)])
    for wrong in (
        [],
        [event(paid), event(paid)],
        [event(paid), event(underpaid)],
        [event(paid, tx_hash=underpaid.tx_hash)],
        [event(paid, received=[{"amount": paid.amounts[0]}])],
    ):
        with pytest.raises(WrongResult):
            require_confirmed(payments, wrong)


def test_results_replace_only_their_part_of_the_page_and_show_misses():
    report = {"verify_vs_dbos": 9.9, "confirm_p99_ms": 251, "max_rss_mb": 250, "rows": {}}
    page = summary.with_results(f"before\n{summary.BEGIN}\nold\n{summary.END}\nafter", report)
    assert page.startswith("before\n") and page.endswith("\nafter") and "old" not in page
    assert "| 9.9 | at least 15: **missed** |" in page
    assert "| 251 | at most 250: **missed** |" in page
    assert "| 250 | at most 250: met |" in page


def entry(work, figures, failures=()):
    sheet = results.Sheet(work, figures=figures, failures=list(failures))
    machine = dict.fromkeys(("cores", "cpu", "memory_gb", "system", "python"), 1)
    with patch.object(results, "_machine", lambda: machine | {"baselines": {}}):
        return results.entry_for(sheet, 1, 0)


def test_a_failed_row_leaves_no_earlier_figure_standing():
    work = {"Verifier": [{"per_s": 2400}], "DBOS, 2 x 16": [{"per_s": n} for n in (9, 300, 310)]}
    report = results.merged({}, "verify", entry(work, {"verify_vs_dbos": 8}))
    page = summary.render(report)
    assert "| 8 | at least 15" in page and "payments: 2,400" in page and "DBOS 300 |" in page
    assert "their end: `batched`" in page

    page = summary.render(results.merged(report, "verify", entry({}, {}, ["it hung"])))
    assert "verify_vs_dbos" not in page and "DBOS (not measured)" in page
    assert "their end: `verify`" in page


def test_each_chosen_row_runs_once_and_a_ratio_runs_alone():
    plan = [[row for queue in stage for row in queue] for stage in stages(list(ROWS))]
    assert sorted(row for stage in plan for row in stage) == sorted(ROWS)
    assert all([name] in plan for name, row in ROWS.items() if row.repeated)
    assert stages(["sweep", "verify", "memory"]) == [[["verify"]], [["memory"], ["sweep"]]]
