# Alert rules for the metrics of queries.yml. docs/operations.md has the remedies.
groups:
  - name: pg_snowflake
    rules:
      - alert: SnowflakeCannotGenerate
        expr: pg_snowflake_can_draw == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.datname }} cannot generate IDs. snowflake_health() has the error and a hint."

      # A query that fails exports no metric, so no other rule can fire for it.
      - alert: SnowflakeMetricsMissing
        expr: |
          up{job="pg_snowflake"} unless on (job, instance)
            (pg_snowflake_can_draw and on (job, instance) pg_exporter_last_scrape_error == 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The exporter {{ $labels.instance }} is down, cannot connect, or has a query that fails."

      - alert: SnowflakeClockBehind
        expr: pg_snowflake_id_lead_seconds > 5
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "New IDs are dated {{ $value | humanizeDuration }} in the future."

      - alert: SnowflakeLeaseProblem
        expr: pg_snowflake_lease_problem == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The lease cannot be renewed, or its pool is nearly empty. See lease_problem in snowflake_health().

      - alert: SnowflakeAdoptionAbandoned
        expr: pg_snowflake_abandoned_adoptions > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A concurrent adoption in {{ $labels.datname }} was interrupted, and its change log keeps growing."

      - alert: SnowflakeKeyNearLimit
        expr: pg_snowflake_column_used_fraction > 0.75
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.table_name }}.{{ $labels.column_name }} has used {{ $value | humanizePercentage }} of its limit.

      - alert: SnowflakeSequenceUnreadable
        expr: pg_snowflake_column_unreadable == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The exporter cannot read the sequence of {{ $labels.table_name }}.{{ $labels.column_name }}."

      - alert: SnowflakePartitionsEnding
        expr: pg_snowflake_partitions_left_seconds < 7 * 86400
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The partitions of {{ $labels.table_name }} end in {{ $value | humanizeDuration }}."
