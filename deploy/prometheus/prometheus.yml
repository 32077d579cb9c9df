global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: hushstream
    # Compose gives this name an address for each worker. Elsewhere, use your own discovery,
    # and include the --admin address of every collector.
    dns_sd_configs:
      - names: [worker]
        type: A
        port: 9464
        refresh_interval: 10s
