# Apart from alerts.test.yml, since days are slow to play minute by minute.
rule_files: [alerts.yml]
evaluation_interval: 15m

tests:
  - name: a night is missed
    interval: 5m
    input_series:
      - {series: 'lineage_last_verify_timestamp_seconds', values: 7200x400}
      - {series: 'lineage_ready', values: 1x400}
    alert_rule_test:
      - {alertname: LineageVerifyOverdue, eval_time: 31h, exp_alerts: []}
      - alertname: LineageVerifyOverdue
        eval_time: 33h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The whole graph has not been verified for 30 hours.
              runbook: docs/runbook.md#lineageverifyoverdue

  - name: a graph that was never verified gets a night
    interval: 5m
    input_series:
      - {series: 'lineage_last_verify_timestamp_seconds', values: _x420 0x400}
      - {series: 'lineage_ready', values: _x420 1x400}
    alert_rule_test:
      - {alertname: LineageVerifyOverdue, eval_time: 40h, exp_alerts: []}
      - alertname: LineageVerifyOverdue
        eval_time: 66h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The whole graph has not been verified for 30 hours.
              runbook: docs/runbook.md#lineageverifyoverdue
