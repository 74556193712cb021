# Every projector reports the same figures of the whole pipeline, hence max(). Grouping by
# namespace keeps pipelines in one cluster apart, and does nothing where there is no such label.
groups:
  - name: lineage
    rules:
      - alert: LineageNoProjector
        expr: |
          absent(up{job="lineage-projector"} == 1)
          or (
            group by (namespace) (up{job=~"lineage-(projector|api)"})
            unless group by (namespace) (up{job="lineage-projector"} == 1)
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No projector answers, so nothing reaches the graph.
          runbook: docs/runbook.md#lineagenoprojector

      - alert: LineageServiceDown
        expr: max by (namespace, service) (lineage_service_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No projector can reach {{ $labels.service }}.
          runbook: docs/runbook.md#lineageservicedown

      - alert: LineageSlotUnusable
        expr: max by (namespace) (lineage_slot_usable) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The replication slot is lost or missing, so changes do not reach Kafka.
          runbook: docs/runbook.md#lineageslotunusable

      - alert: LineageGraphStale
        expr: time() - (max by (namespace) (lineage_complete_through_timestamp_seconds) > 0) > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The graph is more than 5 minutes behind Postgres.
          runbook: docs/runbook.md#lineagegraphstale

      - alert: LineageDrift
        expr: max by (namespace) (lineage_last_verify_drift) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The last verify found differences between the graph and Postgres.
          runbook: docs/runbook.md#lineagedrift

      - alert: LineageSelfCheckFindings
        expr: sum by (namespace) (increase(lineage_self_check_differences_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: The self-check found differences between the graph and Postgres.
          runbook: docs/runbook.md#lineageselfcheckfindings

      - alert: LineageDeadLetterFlood
        expr: |
          max by (namespace) (lineage_open_dead_letters)
          > max by (namespace) (lineage_dead_letter_limit)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: More dead letters are open than LINEAGE_DEAD_LETTER_LIMIT allows.
          runbook: docs/runbook.md#lineagedeadletterflood

      - alert: LineageApiDown
        expr: max by (namespace) (up{job="lineage-api"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No API server answers.
          runbook: docs/runbook.md#lineageapidown

      - alert: LineageGraphIncomplete
        expr: max by (namespace) (lineage_complete_through_timestamp_seconds) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A snapshot or replay has gone on for an hour.
          runbook: docs/runbook.md#lineagegraphincomplete

      - alert: LineagePartitionBehind
        expr: max by (namespace, partition) (lineage_lag_seconds) > 120
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Partition {{ $labels.partition }} is more than 2 minutes behind.
          runbook: docs/runbook.md#lineagepartitionbehind

      - alert: LineageWalRetained
        expr: max by (namespace) (lineage_retained_wal_bytes) > 4 * 1024 ^ 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The slot holds back more than 4 GiB of WAL.
          runbook: docs/runbook.md#lineagewalretained

      - alert: LineageDeadLetters
        expr: max by (namespace) (lineage_open_dead_letters) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some rows cannot be projected, and are not in the graph.
          runbook: docs/runbook.md#lineagedeadletters

      - alert: LineageRepairsPending
        expr: max by (namespace) (lineage_pending_repairs) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The queue of repairs has not been empty for an hour.
          runbook: docs/runbook.md#lineagerepairspending

      - alert: LineageVerifyOverdue
        expr: |
          time() - max by (namespace) (lineage_last_verify_timestamp_seconds) > 30 * 3600
          # A new pipeline has not had its first night yet.
          and on (namespace) last_over_time(lineage_ready[1d] offset 30h)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The whole graph has not been verified for 30 hours.
          runbook: docs/runbook.md#lineageverifyoverdue

      - alert: LineageProjectorNotReady
        expr: |
          lineage_ready == 0
          # An outage has its own alert.
          unless on (namespace) max by (namespace, service) (lineage_service_up{service!="postgres"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The projector {{ $labels.instance }} runs, but is not ready.
          runbook: docs/runbook.md#lineageprojectornotready

      - alert: LineageWorkersRestarting
        expr: increase(lineage_worker_restarts_total[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: Workers of {{ $labels.instance }} keep dying.
          runbook: docs/runbook.md#lineageworkersrestarting

      - alert: LineagePartitionsLost
        expr: sum by (namespace) (increase(lineage_rebalances_total{kind="lost"}[30m])) > 3
        labels: {severity: warning}
        annotations:
          summary: Workers keep being dropped from the consumer group.
          runbook: docs/runbook.md#lineagepartitionslost

      - alert: LineageApiErrors
        expr: |
          sum by (namespace) (rate(lineage_http_requests_total{status=~"5.."}[5m]))
          / sum by (namespace) (rate(lineage_http_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than 5% of API requests fail on the server's side.
          runbook: docs/runbook.md#lineageapierrors

      - alert: LineageWatchingStalled
        expr: time() - max by (namespace) (lineage_watched_through_timestamp_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: New rows are not watched for findings.
          runbook: docs/runbook.md#lineagewatchingstalled

      - alert: LineageSealingStalled
        expr: time() - max by (namespace) (lineage_sealed_through_timestamp_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: New rows are not sealed into history.
          runbook: docs/runbook.md#lineagesealingstalled

      - alert: LineageWebhookBacklog
        expr: max by (namespace, webhook) (lineage_webhook_backlog) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The webhook {{ $labels.webhook }} does not accept its messages.
          runbook: docs/runbook.md#lineagewebhookbacklog
