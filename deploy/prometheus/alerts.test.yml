# promtool test rules deploy/prometheus/*.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: the last projector goes, and DNS forgets it
    interval: 1m
    input_series:
      - {series: 'up{job="lineage-projector", instance="a"}', values: 1x10 stale}
      - {series: 'up{job="lineage-projector", instance="b"}', values: 0x10 stale}
    alert_rule_test:
      - {alertname: LineageNoProjector, eval_time: 10m, exp_alerts: []}
      - {alertname: LineageNoProjector, eval_time: 14m, exp_alerts: []}
      - alertname: LineageNoProjector
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No projector answers, so nothing reaches the graph.
              runbook: docs/runbook.md#lineagenoprojector

  - name: another pipeline's projector does not count
    interval: 1m
    input_series:
      - {series: 'up{job="lineage-projector", namespace="one"}', values: 1x10}
      - {series: 'up{job="lineage-api", namespace="two"}', values: 1x10}
    alert_rule_test:
      - alertname: LineageNoProjector
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: two}
            exp_annotations:
              summary: No projector answers, so nothing reaches the graph.
              runbook: docs/runbook.md#lineagenoprojector

  - name: one projector loses Neo4j, and then both
    interval: 1m
    input_series:
      - {series: 'lineage_service_up{service="neo4j", instance="a"}', values: 0x20}
      - {series: 'lineage_service_up{service="neo4j", instance="b"}', values: 1x10 0x10}
      - {series: 'lineage_service_up{service="kafka", instance="a"}', values: 1x20}
    alert_rule_test:
      - {alertname: LineageServiceDown, eval_time: 10m, exp_alerts: []}
      - {alertname: LineageServiceDown, eval_time: 14m, exp_alerts: []}
      - alertname: LineageServiceDown
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical, service: neo4j}
            exp_annotations:
              summary: No projector can reach neo4j.
              runbook: docs/runbook.md#lineageservicedown

  - name: the slot is made again, and later lost
    interval: 1m
    input_series:
      - {series: 'lineage_slot_usable', values: 1x4 0 1x4 0x5}
    alert_rule_test:
      - {alertname: LineageSlotUnusable, eval_time: 5m, exp_alerts: []}
      - {alertname: LineageSlotUnusable, eval_time: 10m, exp_alerts: []}
      - alertname: LineageSlotUnusable
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The replication slot is lost or missing, so changes do not reach Kafka.
              runbook: docs/runbook.md#lineageslotunusable

  - name: the graph stops moving
    interval: 1m
    input_series:
      - {series: 'lineage_complete_through_timestamp_seconds{instance="a"}', values: 1+60x20 1201x20}
      - {series: 'lineage_complete_through_timestamp_seconds{instance="b"}', values: 1x40}
    alert_rule_test:
      - {alertname: LineageGraphStale, eval_time: 20m, exp_alerts: []}
      - {alertname: LineageGraphStale, eval_time: 29m, exp_alerts: []}
      - alertname: LineageGraphStale
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The graph is more than 5 minutes behind Postgres.
              runbook: docs/runbook.md#lineagegraphstale

  - name: a snapshot is not staleness
    interval: 1m
    input_series:
      - {series: 'lineage_complete_through_timestamp_seconds', values: 0x30}
    alert_rule_test:
      - {alertname: LineageGraphStale, eval_time: 30m, exp_alerts: []}

  - name: a verify finds drift, and a repair ends it
    interval: 1m
    input_series:
      - {series: 'lineage_last_verify_drift', values: 0x10 1x10 0x10}
    alert_rule_test:
      - {alertname: LineageDrift, eval_time: 10m, exp_alerts: []}
      - alertname: LineageDrift
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The last verify found differences between the graph and Postgres.
              runbook: docs/runbook.md#lineagedrift
      - {alertname: LineageDrift, eval_time: 25m, exp_alerts: []}

  - name: the self-check finds a difference once
    interval: 1m
    input_series:
      - {series: 'lineage_self_check_differences_total{instance="a"}', values: 0x10 1x80}
    alert_rule_test:
      - {alertname: LineageSelfCheckFindings, eval_time: 10m, exp_alerts: []}
      - alertname: LineageSelfCheckFindings
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The self-check found differences between the graph and Postgres.
              runbook: docs/runbook.md#lineageselfcheckfindings
      - {alertname: LineageSelfCheckFindings, eval_time: 80m, exp_alerts: []}

  - name: one server stops, and then the other
    interval: 1m
    input_series:
      - {series: 'up{job="lineage-api", instance="a"}', values: 0x20}
      - {series: 'up{job="lineage-api", instance="b"}', values: 1x10 0x10}
    alert_rule_test:
      - {alertname: LineageApiDown, eval_time: 10m, exp_alerts: []}
      - alertname: LineageApiDown
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No API server answers.
              runbook: docs/runbook.md#lineageapidown

  - name: a snapshot takes 70 minutes
    interval: 1m
    input_series:
      - {series: 'lineage_complete_through_timestamp_seconds', values: 0x70 4260+60x70}
    alert_rule_test:
      - {alertname: LineageGraphIncomplete, eval_time: 55m, exp_alerts: []}
      - alertname: LineageGraphIncomplete
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A snapshot or replay has gone on for an hour.
              runbook: docs/runbook.md#lineagegraphincomplete
      - {alertname: LineageGraphIncomplete, eval_time: 140m, exp_alerts: []}

  - name: a burst passes in one partition, and not in another
    interval: 1m
    input_series:
      - {series: 'lineage_lag_seconds{partition="0"}', values: 300x5 100x15}
      - {series: 'lineage_lag_seconds{partition="1"}', values: 130x20}
    alert_rule_test:
      - {alertname: LineagePartitionBehind, eval_time: 5m, exp_alerts: []}
      - alertname: LineagePartitionBehind
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, partition: "1"}
            exp_annotations:
              summary: Partition 1 is more than 2 minutes behind.
              runbook: docs/runbook.md#lineagepartitionbehind

  - name: the WAL grows past 4 GiB
    interval: 1m
    input_series:
      - {series: 'lineage_retained_wal_bytes{instance="a"}', values: 4e9x20 4.4e9x20}
      - {series: 'lineage_retained_wal_bytes{instance="b"}', values: 4e9x20 4.4e9x20}
    alert_rule_test:
      - {alertname: LineageWalRetained, eval_time: 20m, exp_alerts: []}
      - alertname: LineageWalRetained
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The slot holds back more than 4 GiB of WAL.
              runbook: docs/runbook.md#lineagewalretained

  - name: one bad row is mended soon, and another is not
    interval: 1m
    input_series:
      - {series: 'lineage_open_dead_letters', values: 1x10 0x20 1x20}
    alert_rule_test:
      - {alertname: LineageDeadLetters, eval_time: 10m, exp_alerts: []}
      - {alertname: LineageDeadLetters, eval_time: 30m, exp_alerts: []}
      - alertname: LineageDeadLetters
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Some rows cannot be projected, and are not in the graph.
              runbook: docs/runbook.md#lineagedeadletters

  - name: dead letters reach the limit, pass it, and are mended
    interval: 1m
    input_series:
      - {series: 'lineage_open_dead_letters', values: 1000x10 1001x10 0x10}
      - {series: 'lineage_dead_letter_limit', values: 1000x32}
    alert_rule_test:
      - {alertname: LineageDeadLetterFlood, eval_time: 10m, exp_alerts: []}
      - alertname: LineageDeadLetterFlood
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: More dead letters are open than LINEAGE_DEAD_LETTER_LIMIT allows.
              runbook: docs/runbook.md#lineagedeadletterflood
      - {alertname: LineageDeadLetterFlood, eval_time: 25m, exp_alerts: []}

  - name: one repair ends, and another does not
    interval: 1m
    input_series:
      - {series: 'lineage_pending_repairs', values: 1x50 0x70 1x70}
    alert_rule_test:
      - {alertname: LineageRepairsPending, eval_time: 50m, exp_alerts: []}
      - {alertname: LineageRepairsPending, eval_time: 120m, exp_alerts: []}
      - alertname: LineageRepairsPending
        eval_time: 190m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The queue of repairs has not been empty for an hour.
              runbook: docs/runbook.md#lineagerepairspending

  - name: a projector stays out after Kafka is back
    interval: 1m
    input_series:
      - {series: 'lineage_ready{instance="a"}', values: 0x40}
      - {series: 'lineage_ready{instance="b"}', values: 0x20 1x20}
      - {series: 'lineage_service_up{service="kafka"}', values: 0x20 1x20}
      - {series: 'lineage_service_up{service="postgres"}', values: 0x40}
    alert_rule_test:
      - {alertname: LineageProjectorNotReady, eval_time: 20m, exp_alerts: []}
      - alertname: LineageProjectorNotReady
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The projector a runs, but is not ready.
              runbook: docs/runbook.md#lineageprojectornotready

  - name: one death is no pattern
    interval: 1m
    input_series:
      - {series: 'lineage_worker_restarts_total{instance="a"}', values: 0x10 1x20 2+1x5}
    alert_rule_test:
      - {alertname: LineageWorkersRestarting, eval_time: 30m, exp_alerts: []}
      - alertname: LineageWorkersRestarting
        eval_time: 36m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Workers of a keep dying.
              runbook: docs/runbook.md#lineageworkersrestarting

  - name: scaling is not loss
    interval: 1m
    input_series:
      - {series: 'lineage_rebalances_total{kind="revoked"}', values: 0+1x40}
      - {series: 'lineage_rebalances_total{kind="lost"}', values: 0x30 1+1x10}
    alert_rule_test:
      - {alertname: LineagePartitionsLost, eval_time: 30m, exp_alerts: []}
      - alertname: LineagePartitionsLost
        eval_time: 36m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Workers keep being dropped from the consumer group.
              runbook: docs/runbook.md#lineagepartitionslost

  - name: refusals are not failures
    interval: 1m
    input_series:
      - {series: 'lineage_http_requests_total{status="200"}', values: 0+100x40}
      - {series: 'lineage_http_requests_total{status="401"}', values: 0+100x40}
      - {series: 'lineage_http_requests_total{status="503"}', values: 0+1x20 40+20x20}
    alert_rule_test:
      - {alertname: LineageApiErrors, eval_time: 20m, exp_alerts: []}
      - alertname: LineageApiErrors
        eval_time: 38m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: More than 5% of API requests fail on the server's side.
              runbook: docs/runbook.md#lineageapierrors

  - name: watching, sealing and a receiver stand still
    interval: 1m
    input_series:
      - {series: lineage_watched_through_timestamp_seconds, values: 0+60x20 1200x30}
      - {series: lineage_sealed_through_timestamp_seconds, values: 0+60x20 1200x30}
      - {series: 'lineage_webhook_backlog{webhook="chat"}', values: 1x9 0 2x40}
    alert_rule_test:
      - {alertname: LineageWatchingStalled, eval_time: 29m, exp_alerts: []}
      - alertname: LineageWatchingStalled
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: New rows are not watched for findings.
              runbook: docs/runbook.md#lineagewatchingstalled
      - {alertname: LineageSealingStalled, eval_time: 29m, exp_alerts: []}
      - alertname: LineageSealingStalled
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: New rows are not sealed into history.
              runbook: docs/runbook.md#lineagesealingstalled
      - {alertname: LineageWebhookBacklog, eval_time: 35m, exp_alerts: []}
      - alertname: LineageWebhookBacklog
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, webhook: chat}
            exp_annotations:
              summary: The webhook chat does not accept its messages.
              runbook: docs/runbook.md#lineagewebhookbacklog
