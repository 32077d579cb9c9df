# Every worker and collector shows the whole result, so each rule takes the max across them.
groups:
  - name: hushstream
    rules:
      - alert: HushstreamDown
        expr: absent(hushstream_events_total)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No hushstream worker answers

      - record: pipeline:hushstream_events:max
        expr: max by (pipeline) (hushstream_events_total)

      - record: pipeline:hushstream_last_commit_timestamp_seconds:max
        expr: max by (pipeline) (hushstream_last_commit_timestamp_seconds)

      - alert: HushstreamPipelineDown
        # To answer is not enough: a collector does, and so does a worker that keeps restarting.
        # A pipeline that was stopped on purpose is forgotten after a day.
        expr: |
          time() - max_over_time(pipeline:hushstream_last_commit_timestamp_seconds:max[1d]) > 60
          or (count_over_time(pipeline:hushstream_events:max[1d]) unless pipeline:hushstream_events:max)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pipeline }} has no worker that counts events"

      - alert: HushstreamNotReady
        expr: max by (pipeline) (hushstream_ready) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pipeline }} has no worker that can commit; /readyz says why"

      - alert: HushstreamNeverCommitted
        expr: |
          max by (pipeline, partition) (hushstream_consumer_lag)
          unless max by (pipeline, partition) (hushstream_last_commit_timestamp_seconds)
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pipeline }} has never committed partition {{ $labels.partition }}"

      - alert: HushstreamStalled
        # Even a quiet partition commits every 15 seconds.
        expr: time() - max by (pipeline, partition) (hushstream_last_commit_timestamp_seconds) > 2 * 60
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pipeline }} has stopped committing partition {{ $labels.partition }}"

      - record: pipeline:hushstream_consumer_lag:sum
        expr: sum by (pipeline) (max by (pipeline, partition) (hushstream_consumer_lag))

      - alert: HushstreamLagGrowing
        # Growing, and more than a minute's work.
        expr: |
          pipeline:hushstream_consumer_lag:sum > 60 * max by (pipeline) (rate(hushstream_events_total[5m]))
          and deriv(pipeline:hushstream_consumer_lag:sum[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} is falling behind; start more workers"

      - alert: HushstreamFarBehind
        # Over ten minutes' work, whether or not it grows.
        expr: pipeline:hushstream_consumer_lag:sum > 10 * 60 * max by (pipeline) (rate(hushstream_events_total[5m]))
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} is far behind its topic, so its results are old"

      - alert: HushstreamNoEvents
        expr: pipeline:hushstream_events:max == pipeline:hushstream_events:max offset 1h
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.pipeline }} has counted no event for an hour"

      - alert: HushstreamCollectorDown
        expr: |
          count by (pipeline) (last_over_time(hushstream_collector_requests_total{status="200"}[1d]))
          unless count by (pipeline) (hushstream_collector_requests_total)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pipeline }} has no collector that answers"

      - alert: HushstreamReportsRefused
        # Anyone can send a bad request, so it takes ten in an hour, even when all is quiet.
        expr: |
          sum by (pipeline, status) (rate(hushstream_collector_requests_total{status!="200"}[5m]))
          / on (pipeline) group_left sum by (pipeline) (rate(hushstream_collector_requests_total[5m])) > 0.1
          and sum by (pipeline, status) (increase(hushstream_collector_requests_total[1h])) >= 10
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pipeline }}: the collector refuses many requests with status {{ $labels.status }}"

      - record: pipeline:hushstream_lost:max
        expr: max by (pipeline) (hushstream_lost_total)

      - alert: HushstreamMessagesLost
        # Not increase(), which misses a rise that came before a new worker's first scrape.
        expr: |
          pipeline:hushstream_lost:max > 0
          unless pipeline:hushstream_lost:max == last_over_time(pipeline:hushstream_lost:max[1d] offset 10m)
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pipeline }}: Kafka deleted messages before they were read"

      - alert: HushstreamAllFiltered
        expr: max by (pipeline) (hushstream_where_drops_all) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pipeline }}: [input] where drops every event"

      - record: pipeline:hushstream_wanted:total
        expr: max by (pipeline) (hushstream_events_total - hushstream_filtered_total)

      - record: operator:hushstream_unused:total
        expr: |
          max by (pipeline, operator) (hushstream_skipped_total)
          + on (pipeline) group_left sum by (pipeline) (max by (pipeline, reason) (hushstream_rejected_total))

      - record: pipeline:hushstream_events:rate10m
        expr: max by (pipeline) (rate(hushstream_events_total[10m]))

      - record: operator:hushstream_unused:recent_share
        # Skips can be taken back, and rate() would take that fall for a restart from 0.
        expr: |
          delta(operator:hushstream_unused:total[10m])
          / on (pipeline) group_left () (delta(pipeline:hushstream_wanted:total[10m]) > 0)

      - record: operator:hushstream_unused:earlier_share
        expr: |
          operator:hushstream_unused:total offset 10m
          / on (pipeline) group_left pipeline:hushstream_wanted:total offset 10m

      - alert: HushstreamSkipsRising
        # The share of rejects and skips has doubled, or that of usable events has halved.
        expr: |
          operator:hushstream_unused:recent_share > 0.01 + 2 * operator:hushstream_unused:earlier_share
          or operator:hushstream_unused:recent_share > 0.505 + operator:hushstream_unused:earlier_share / 2
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }}: {{ $labels.operator }} can use fewer events than before"

      - record: operator:hushstream_unusable_reports:total
        expr: sum by (pipeline, operator) (max by (pipeline, operator, reason) (hushstream_unusable_reports_total))

      - alert: HushstreamMostlyUnused
        # A sampled question can fail wholly in a small share of the events. A few reports prove nothing.
        expr: |
          operator:hushstream_unused:recent_share > 0.9
          or (delta(operator:hushstream_unusable_reports:total[10m]) > 50)
            / max by (pipeline, operator) (hushstream_privacy_asked_share < 1)
            / on (pipeline) group_left () (delta(pipeline:hushstream_wanted:total[10m]) > 0) > 0.9
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pipeline }}: {{ $labels.operator }} can use hardly any event"

      - alert: HushstreamEventsExpiring
        # Windows that merely grow old are no cause for alarm.
        expr: |
          max by (pipeline) (delta(hushstream_expired_total[10m])) / (10 * 60) > 0.05 * pipeline:hushstream_events:rate10m
          unless max by (pipeline) (rate(hushstream_out_of_window_total[10m])) <= 0.05 * pipeline:hushstream_events:rate10m
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }}: events arrive past their grace, or outside the windows kept; check their clocks"

      - record: pipeline:hushstream_unpublished:max
        expr: max by (pipeline) (hushstream_unpublished_total)

      - alert: HushstreamReportsLeftOut
        expr: |
          pipeline:hushstream_unpublished:max > 0
          unless pipeline:hushstream_unpublished:max == last_over_time(pipeline:hushstream_unpublished:max[1d] offset 10m)
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }}: some records were left out of an output topic; the log says why"

      - alert: HushstreamReportsRepeated
        expr: max by (pipeline) (hushstream_privacy_report_versions) > 2
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pipeline }} has written some reports in over two versions, so its epsilon does not hold"

      - alert: HushstreamUnknownReports
        expr: max by (pipeline) (increase(hushstream_unknown_reports_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }}: clients run privatizers that it lacks, and so spend more epsilon than it states"

      - alert: HushstreamActiveSetChanged
        # After an hour and 10,000 events with no change. SGD never settles, and a window starts anew.
        expr: |
          max by (pipeline, operator, method, group) (increase(hushstream_active_set_changes_total{method!="sgd", window=""}[10m])) > 0
          and max by (pipeline, operator, method, group) (increase(hushstream_active_set_changes_total[1h] offset 9m)) == 0
          and max by (pipeline, operator, method, group) (hushstream_active_set_stable_events offset 10m) > 10000
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.pipeline }}: the active set of {{ $labels.operator }} ({{ $labels.method }}) changed after settling"

      - alert: HushstreamFarFromNewton
        # SGD is left out: under constraints it is expected to stay far off.
        expr: max by (pipeline, operator, method, group) (hushstream_distance_to_newton{method!="sgd"}) > 5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }}: {{ $labels.method }} is far from newton on {{ $labels.operator }}"

      - alert: HushstreamDrift
        expr: max by (pipeline, operator, group) (hushstream_drift) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }}: the stream of {{ $labels.operator }} has changed, so its interval means little"

      - record: group:hushstream_last_window_change:max
        expr: max by (pipeline, operator, group) (hushstream_last_window_change_timestamp_seconds)

      - alert: HushstreamWindowChanged
        # A change stays in the results while its windows are kept, so only a new one alerts.
        expr: >
          group:hushstream_last_window_change:max
          unless group:hushstream_last_window_change:max <= max_over_time(group:hushstream_last_window_change:max[1d] offset 1h)
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }}: {{ $labels.operator }} has moved since an earlier window; /results says how"

      - alert: HushstreamOutlier
        expr: max by (pipeline, operator, group) (hushstream_outlier) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }}: a few extreme events carry the fit of {{ $labels.operator }}; /results names them"

      - record: operator:hushstream_wild:max
        expr: max by (pipeline, operator) (hushstream_skipped_by_cause{cause="wild"})

      - alert: HushstreamWildValues
        expr: operator:hushstream_wild:max > min_over_time(operator:hushstream_wild:max[10m])
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.pipeline }}: {{ $labels.operator }} has just skipped values too large to be believed"
