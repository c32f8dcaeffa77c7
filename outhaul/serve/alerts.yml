# Prometheus's rules for `outhaul serve`, scraped as the job "outhaul". Each serve reports every open run, so
# gauges are taken by max and counters by sum. For several state URLs, give their targets a label such as team.
groups:
  - name: outhaul
    rules:
      - alert: OuthaulServeDown
        expr: up{job="outhaul"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "outhaul serve at {{ $labels.instance }} cannot be scraped"
          description: Without a serve, detached runs wait. If it is running, see whether it needs --allow-host.
      - alert: OuthaulStateUrlUnread
        expr: time() - outhaul_last_poll_timestamp_seconds > 60
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "outhaul serve at {{ $labels.instance }} cannot read its state URL"
          description: It adopts no run. Its page and its log give the cause.
      - alert: OuthaulRunFailed
        expr: sum without (instance, state) (increase(outhaul_runs_ended_total{state="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A run has failed
          description: The page of outhaul serve gives the cause and the next step.
      - alert: OuthaulFilesFailing
        expr: sum without (instance) (increase(outhaul_failures_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Files are failing with {{ $labels.cause }}"
          description: The page of outhaul serve names the run.
      - alert: OuthaulRunStalled
        # A pipeline's run rightly has nothing to do between its outputs.
        expr: max without (instance) (outhaul_run_progress_age_seconds > 300 and outhaul_run_backlog_files > 0)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Run {{ $labels.run }} has made no progress for {{ $value | humanizeDuration }}"
          description: See whether it has workers, and whether the store answers.
      - alert: OuthaulRunWaiting
        expr: max without (instance) (outhaul_oldest_queued_age_seconds) > 900
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A run has waited {{ $value | humanizeDuration }} for a head"
          description: Raise --max-runs, or start another outhaul serve.
