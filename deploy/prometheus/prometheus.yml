global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # Compose's DNS answers with the address of every replica.
  - job_name: lineage-projector
    dns_sd_configs:
      - {names: [projector], type: A, port: 9464, refresh_interval: 15s}
  # By name, so that it stays a target, and is seen to be down, when its container stops.
  - job_name: lineage-api
    static_configs:
      - targets: ["api:9464"]
