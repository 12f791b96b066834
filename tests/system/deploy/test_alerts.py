"""Prometheus's own tool evaluates the shipped rules."""

import shutil
import subprocess

import pytest
import yaml

from tests.support.paths import ROOT

PROMETHEUS = ROOT / "deploy/prometheus"

# For each alert: a series, a value at which it is quiet, and one at which it fires.
CASES = {
    "PaymentPendingTooLong": ("counterfoil_oldest_pending_payment_seconds", 600, 1000),
    "OutboxStuck": ("counterfoil_outbox_oldest_age_seconds", 20, 40),
    "ConsumerLagging": ("counterfoil_consumer_lag", 400, 600),
    "SourceLagging": ("counterfoil_source_lag_seconds", 100, 200),
    "WatchBehind": ("counterfoil_stellar_watch_behind_seconds", 500, 700),
    "UnknownSends": ("counterfoil_unknown_sends", 0, 1),
    "OpenCases": ("counterfoil_open_cases", 0, 1),
    "DeadLetters": ("counterfoil_dead_letters", 0, 1),
    "Stalled": ("counterfoil_stalled_loops", 0, 1),
    "LoopBlocked": ("counterfoil_loop_blocked_seconds", 20, 40),
    "QueueDelayed": ("counterfoil_queue_delay_seconds", 30, 60),
    "SourcesFailing": ("counterfoil_source_failing_seconds", 10, 20),
    "UnexpectedErrors": ("counterfoil_unexpected_errors_total", 3, "4+1x60"),
    "Down": ("up", 1, 0),
}
A_PENDING_PAYMENT = {
    "series": 'counterfoil_oldest_pending_payment_seconds{job="counterfoil"}',
    "values": "300+0x120",
}


@pytest.fixture
def promtool(tool, tmp_path):
    shutil.copytree(PROMETHEUS, tmp_path, dirs_exist_ok=True)

    def run(*arguments):
        command = [tool("promtool"), *arguments]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    return run


def test_the_configuration_is_valid(promtool, tmp_path):
    (tmp_path / "monitor-token").write_text("secret")
    promtool("check", "config", "prometheus.yml")


def test_each_alert_fires_past_its_threshold_and_not_before(promtool, tmp_path):
    def two_replicas(alert, metric, quiet, firing):
        firing = firing if isinstance(firing, str) else f"{firing}+0x60"
        count = f'count(count by (job) (ALERTS{{alertname="{alert}", alertstate="firing"}}))'
        return {
            "interval": "1m",
            "input_series": [
                {
                    "series": f'{metric}{{job="counterfoil", instance="{instance}"}}',
                    "values": f"{quiet}+0x59 {firing}",
                }
                for instance in "ab"
            ]
            + [A_PENDING_PAYMENT],
            "promql_expr_test": [
                {"expr": count, "eval_time": "59m", "exp_samples": []},
                {"expr": count, "eval_time": "100m", "exp_samples": [{"labels": "{}", "value": 1}]},
            ],
        }

    cases = {f"Counterfoil{name}": case for name, case in CASES.items()}
    rules = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"][0]["rules"]
    assert {rule["alert"] for rule in rules} == cases.keys()
    tests = [two_replicas(alert, *case) for alert, case in cases.items()]
    (tmp_path / "tests.yml").write_text(yaml.dump({"rule_files": ["alerts.yml"], "tests": tests}))
    promtool("test", "rules", "tests.yml")
