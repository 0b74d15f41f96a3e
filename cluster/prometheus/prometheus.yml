# Each job with metrics.discovery=DIR keeps a file in DIR while it runs. Here DIR is `targets` beside this file.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: vda
    file_sd_configs:
      - files: ["targets/vda-*.json"]
        refresh_interval: 30s # For network disks, which announce no changes.
