# Each alert has a section of the same name in docs/how-to/runbook.md.
# Replicas report the same database figures, so those take the maximum and not the sum.
groups:
  - name: counterfoil
    # With a scrape as often, work that has stopped moving raises an alert within a minute.
    interval: 10s
    rules:
      - alert: CounterfoilPaymentPendingTooLong
        expr: max by (job) (counterfoil_oldest_pending_payment_seconds) > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A payment's outcome has been unknown for over 15 minutes.

      - alert: CounterfoilOutboxStuck
        expr: max by (job, service) (counterfoil_outbox_oldest_age_seconds) > 30
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.service }} cannot publish to Kafka. Its messages wait in PostgreSQL."

      - alert: CounterfoilConsumerLagging
        expr: sum by (job, service, topic) (counterfoil_consumer_lag) > 1000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.service }} is over 1,000 records behind on {{ $labels.topic }}."

      - alert: CounterfoilSourcesFailing
        expr: min by (job, network) (counterfoil_source_failing_seconds) > 15
        labels: { severity: critical }
        annotations:
          summary: "No source can be read for {{ $labels.network }}, so its payments wait."

      - alert: CounterfoilSourceLagging
        expr: |
          max by (job, network, source) (counterfoil_source_lag_seconds) > 120
          and on (job) counterfoil_oldest_pending_payment_seconds > 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.source }} is over two minutes behind {{ $labels.network }}."

      - alert: CounterfoilWatchBehind
        expr: max by (job, network) (counterfoil_stellar_watch_behind_seconds) > 600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A watched account on {{ $labels.network }} is over ten minutes behind."

      - alert: CounterfoilUnknownSends
        expr: max by (job) (counterfoil_unknown_sends) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: A receipt may or may not have been sent, and nothing has settled it.

      - alert: CounterfoilOpenCases
        expr: max by (job, service, kind) (counterfoil_open_cases) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.service }} has {{ $labels.kind }} cases that wait for an operator."

      - alert: CounterfoilDeadLetters
        expr: max by (job, service) (counterfoil_dead_letters) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.service }} has refused a message, which waits as a dead letter."

      - alert: CounterfoilStalled
        expr: counterfoil_stalled_loops > 0
        labels: { severity: critical }
        annotations:
          summary: "A consumer or worker of {{ $labels.instance }} has stopped making progress."

      - alert: CounterfoilLoopBlocked
        expr: counterfoil_loop_blocked_seconds > 30
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.loop }} in {{ $labels.instance }} has done no work for 30 seconds."

      - alert: CounterfoilUnexpectedErrors
        expr: increase(counterfoil_unexpected_errors_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has met an error in its own code. Its log has the cause."

      - alert: CounterfoilQueueDelayed
        expr: max by (job, service, queue) (counterfoil_queue_delay_seconds) > 45
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.queue }} of {{ $labels.service }} are over 45 seconds late."

      # A scrape fails without PostgreSQL too, and then no other alert can fire.
      - alert: CounterfoilDown
        expr: up{job="counterfoil"} == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer, or cannot reach PostgreSQL."
