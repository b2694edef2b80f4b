groups:
  - name: harnessd
    rules:
      - alert: HarnessdDown
        expr: up{job="harnessd"} == 0
        for: 5m
        annotations:
          summary: "The daemon does not answer. See `hctl daemon logs`."
      - alert: HarnessdJobQuarantined
        expr: harnessd_outbox_jobs{state="quarantined"} > 0
        for: 1m
        annotations:
          summary: "A job has given up. See `hctl outbox ls`."
      - alert: HarnessdOutboxLagging
        expr: harnessd_outbox_lag_seconds > 900
        for: 10m
        annotations:
          summary: "A job has waited for over 15 minutes. See `hctl outbox ls`."
      - alert: HarnessdIndexLagging
        expr: harnessd_index_lag_seconds > 600
        for: 10m
        annotations:
          summary: "Search is missing recent writes. See `hctl doctor`."
      - alert: HarnessdInteractivePoolSaturated
        expr: harnessd_pool_queue_age_seconds{pool="interactive"} > 2
        for: 5m
        annotations:
          summary: "Requests wait for a worker. Raise pools.interactive."
      - alert: HarnessdSearchSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(harnessd_request_seconds_bucket{method="search"}[10m]))) > 1
        for: 10m
        annotations:
          summary: "One search in twenty takes over a second."
      - alert: HarnessdRunBlocked
        expr: harnessd_runs{state="BLOCKED"} > 0
        for: 30m
        annotations:
          summary: "A run waits for something to be fixed. See `hctl inbox --all`."
      - alert: HarnessdDiskLow
        expr: harnessd_disk_low == 1
        for: 1m
        annotations:
          summary: "Imports and the indexing of sources have stopped. See `hctl gc`."
      - alert: HarnessdWalLarge
        expr: harnessd_database_bytes{file="wal"} > 256e6
        for: 15m
        annotations:
          summary: "The write-ahead log is not being folded in. Restart the daemon."
      - alert: HarnessdOverQuota
        expr: harnessd_projects_over_quota > 0
        for: 1m
        annotations:
          summary: "A project's messages are refused. See `hctl status`."
      - alert: HarnessdDeadLetters
        expr: harnessd_dead_letters > 0
        for: 1m
        annotations:
          summary: "A consumer has failed on some events. See `hctl consumer ls`."
