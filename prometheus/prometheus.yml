# A scrape config, for `[metrics] port = 9464` in harnessd's config.toml.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: harnessd
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:9464"]
