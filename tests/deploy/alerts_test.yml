# Two workers, a and b, show the pipeline `bad`. The pipeline `good` must stay quiet beside it.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - name: reports of unknown privatizers
    interval: 1m
    input_series:
      - { series: 'hushstream_unknown_reports_total{pipeline="p"}', values: 0x10 5x10 }
    alert_rule_test:
      - { eval_time: 9m, alertname: HushstreamUnknownReports }
      - eval_time: 12m
        alertname: HushstreamUnknownReports
        exp_alerts:
          - exp_labels: { severity: warning, pipeline: p }
            exp_annotations:
              summary: "p: clients run privatizers that it lacks, and so spend more epsilon than it states"

  - interval: 1m
    input_series:
      - { series: 'hushstream_events_total{pipeline="good"}', values: "0+60x10 stale" }
    alert_rule_test:
      - { eval_time: 10m, alertname: HushstreamDown }
      - eval_time: 14m
        alertname: HushstreamDown
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: No hushstream worker answers }

  - interval: 1m
    input_series:
      - { series: 'hushstream_last_commit_timestamp_seconds{pipeline="bad",partition="3",instance="a"}', values: "0+60x5 300x10" }
      - { series: 'hushstream_last_commit_timestamp_seconds{pipeline="bad",partition="3",instance="b"}', values: "0+60x5 300x10" }
      # One worker is cut off, but the other shows that the partition moves.
      - { series: 'hushstream_last_commit_timestamp_seconds{pipeline="good",partition="0",instance="a"}', values: "0x15" }
      - { series: 'hushstream_last_commit_timestamp_seconds{pipeline="good",partition="0",instance="b"}', values: "0+60x15" }
    alert_rule_test:
      - { eval_time: 7m, alertname: HushstreamStalled }
      - eval_time: 10m
        alertname: HushstreamStalled
        exp_alerts:
          - exp_labels: { severity: critical, pipeline: bad, partition: "3" }
            exp_annotations: { summary: bad has stopped committing partition 3 }

  - interval: 1m
    input_series:
      - { series: 'hushstream_events_total{pipeline="bad",instance="a"}', values: "0+6000x30" }
      - { series: 'hushstream_consumer_lag{pipeline="bad",partition="0",instance="a"}', values: "0+1000x30" }
      - { series: 'hushstream_consumer_lag{pipeline="bad",partition="0",instance="b"}', values: "0+1000x30" }
      # Far behind, but catching up.
      - { series: 'hushstream_events_total{pipeline="good",instance="a"}', values: "0+6000x30" }
      - { series: 'hushstream_consumer_lag{pipeline="good",partition="0",instance="a"}', values: "900000-1000x30" }
    alert_rule_test:
      - { eval_time: 15m, alertname: HushstreamLagGrowing }
      - eval_time: 20m
        alertname: HushstreamLagGrowing
        exp_alerts:
          - exp_labels: { severity: warning, pipeline: bad }
            exp_annotations: { summary: bad is falling behind; start more workers }

  - interval: 1m
    input_series:
      - { series: 'hushstream_events_total{pipeline="bad",instance="a"}', values: "0+1000x60" }
      - { series: 'hushstream_filtered_total{pipeline="bad",instance="a"}', values: "0x60" }
      - { series: 'hushstream_events_total{pipeline="bad",instance="b"}', values: "0+1000x60" }
      - { series: 'hushstream_filtered_total{pipeline="bad",instance="b"}', values: "0x60" }
      - { series: 'hushstream_rejected_total{pipeline="bad",reason="bad_json",instance="a"}', values: "0+1x60" }
      - { series: 'hushstream_skipped_total{pipeline="bad",operator="fit",instance="a"}', values: "0x40 200+200x19" }
      # A fifth of its events have always lacked the field.
      - { series: 'hushstream_events_total{pipeline="good",instance="a"}', values: "0+1000x60" }
      - { series: 'hushstream_filtered_total{pipeline="good",instance="a"}', values: "0x60" }
      - { series: 'hushstream_rejected_total{pipeline="good",reason="bad_json",instance="a"}', values: "0x60" }
      - { series: 'hushstream_skipped_total{pipeline="good",operator="fit",instance="a"}', values: "0+200x60" }
    alert_rule_test:
      - { eval_time: 40m, alertname: HushstreamSkipsRising }
      - eval_time: 50m
        alertname: HushstreamSkipsRising
        exp_alerts:
          - exp_labels: { severity: warning, pipeline: bad, operator: fit }
            exp_annotations: { summary: "bad: fit can use fewer events than before" }

  - interval: 1m
    input_series:
      - { series: 'hushstream_active_set_changes_total{pipeline="bad",operator="fit",method="rda",instance="a"}', values: "7x90 8x30" }
      - { series: 'hushstream_active_set_stable_events{pipeline="bad",operator="fit",method="rda",instance="a"}', values: "0+1000x90 0+1000x30" }
      # It has never settled.
      - { series: 'hushstream_active_set_changes_total{pipeline="good",operator="fit",method="rda",instance="a"}', values: "0+1x120" }
      - { series: 'hushstream_active_set_stable_events{pipeline="good",operator="fit",method="rda",instance="a"}', values: "20000x120" }
    alert_rule_test:
      - { eval_time: 90m, alertname: HushstreamActiveSetChanged }
      - eval_time: 93m
        alertname: HushstreamActiveSetChanged
        exp_alerts:
          - exp_labels: { severity: info, pipeline: bad, operator: fit, method: rda }
            exp_annotations: { summary: "bad: the active set of fit (rda) changed after settling" }
      - { eval_time: 110m, alertname: HushstreamActiveSetChanged }

  - interval: 1m
    input_series:
      - { series: 'hushstream_distance_to_newton{pipeline="bad",operator="fit",method="rda",instance="a"}', values: "9x30" }
      - { series: 'hushstream_distance_to_newton{pipeline="bad",operator="fit",method="rda",instance="b"}', values: "9x30" }
      - { series: 'hushstream_distance_to_newton{pipeline="good",operator="fit",method="rda",instance="a"}', values: "9x10 3x20" }
      - { series: 'hushstream_distance_to_newton{pipeline="good",operator="fit",method="sgd",instance="a"}', values: "9x30" }
    alert_rule_test:
      - { eval_time: 10m, alertname: HushstreamFarFromNewton }
      - eval_time: 20m
        alertname: HushstreamFarFromNewton
        exp_alerts:
          - exp_labels: { severity: warning, pipeline: bad, operator: fit, method: rda }
            exp_annotations: { summary: "bad: rda is far from newton on fit" }

  - interval: 1m
    input_series:
      - { series: 'hushstream_drift{pipeline="bad",operator="fit",method="rda",instance="a"}', values: "0x10 1x20" }
      - { series: 'hushstream_drift{pipeline="bad",operator="fit",method="newton",instance="b"}', values: "0x10 1x20" }
      - { series: 'hushstream_drift{pipeline="good",operator="fit",instance="a"}', values: "0x30" }
    alert_rule_test:
      - { eval_time: 12m, alertname: HushstreamDrift }
      - eval_time: 20m
        alertname: HushstreamDrift
        exp_alerts:
          - exp_labels: { severity: warning, pipeline: bad, operator: fit }
            exp_annotations: { summary: "bad: the stream of fit has changed, so its interval means little" }

  # A first change, an outage, a second change, and then late events that take the second back.
  - interval: 1m
    input_series:
      - { series: 'hushstream_last_window_change_timestamp_seconds{pipeline="bad",operator="rate",group="FR",instance="a"}', values: "_x10 100x79 _x90 100x19 200x79 100x20" }
      - { series: 'hushstream_last_window_change_timestamp_seconds{pipeline="bad",operator="rate",group="FR",instance="b"}', values: "_x11 100x60" }
    alert_rule_test:
      - { eval_time: 5m, alertname: HushstreamWindowChanged }
      - eval_time: 12m
        alertname: HushstreamWindowChanged
        exp_alerts: &moved
          - exp_labels: { severity: warning, pipeline: bad, operator: rate, group: FR }
            exp_annotations: { summary: "bad: rate has moved since an earlier window; /results says how" }
      - { eval_time: 75m, alertname: HushstreamWindowChanged }
      - { eval_time: 185m, alertname: HushstreamWindowChanged }
      - eval_time: 250m
        alertname: HushstreamWindowChanged
        exp_alerts: *moved
      - { eval_time: 270m, alertname: HushstreamWindowChanged }
      - { eval_time: 290m, alertname: HushstreamWindowChanged }

  - interval: 1m
    input_series:
      - { series: 'hushstream_outlier{pipeline="bad",operator="fit",method="newton",instance="a"}', values: "0x10 1x20" }
      - { series: 'hushstream_outlier{pipeline="good",operator="fit",method="newton",instance="a"}', values: "0x30" }
    alert_rule_test:
      - { eval_time: 12m, alertname: HushstreamOutlier }
      - eval_time: 20m
        alertname: HushstreamOutlier
        exp_alerts:
          - exp_labels: { severity: warning, pipeline: bad, operator: fit }
            exp_annotations: { summary: "bad: a few extreme events carry the fit of fit; /results names them" }

  - interval: 1m
    input_series:
      - { series: 'hushstream_events_total{pipeline="bad"}', values: "0+60x10 stale" }
      - { series: 'hushstream_events_total{pipeline="good"}', values: "0+60x30" }
    alert_rule_test:
      - { eval_time: 10m, alertname: HushstreamPipelineDown }
      - eval_time: 14m
        alertname: HushstreamPipelineDown
        exp_alerts:
          - exp_labels: { severity: critical, pipeline: bad }
            exp_annotations: { summary: "bad has no worker that counts events" }

  - interval: 1m
    input_series:
      - { series: 'hushstream_ready{pipeline="bad"}', values: "0x20" }
      - { series: 'hushstream_consumer_lag{pipeline="bad",partition="0"}', values: "9x20" }
      # One of its workers is ready.
      - { series: 'hushstream_ready{pipeline="good",instance="a"}', values: "0x20" }
      - { series: 'hushstream_ready{pipeline="good",instance="b"}', values: "1x20" }
      - { series: 'hushstream_consumer_lag{pipeline="good",partition="0"}', values: "9x20" }
      - { series: 'hushstream_last_commit_timestamp_seconds{pipeline="good",partition="0"}', values: "0+60x20" }
    alert_rule_test:
      - { eval_time: 3m, alertname: HushstreamNotReady }
      - eval_time: 6m
        alertname: HushstreamNotReady
        exp_alerts:
          - exp_labels: { severity: critical, pipeline: bad }
            exp_annotations: { summary: "bad has no worker that can commit; /readyz says why" }
      - { eval_time: 2m, alertname: HushstreamNeverCommitted }
      - eval_time: 4m
        alertname: HushstreamNeverCommitted
        exp_alerts:
          - exp_labels: { severity: critical, pipeline: bad, partition: "0" }
            exp_annotations: { summary: "bad has never committed partition 0" }

  - interval: 1m
    input_series:
      # Everything is rejected from the start.
      - { series: 'hushstream_events_total{pipeline="bad"}', values: "0+1000x30" }
      - { series: 'hushstream_filtered_total{pipeline="bad"}', values: "0x30" }
      - { series: 'hushstream_rejected_total{pipeline="bad",reason="bad_json"}', values: "0+1000x30" }
      - { series: 'hushstream_skipped_total{pipeline="bad",operator="fit"}', values: "0x30" }
      - { series: 'hushstream_events_total{pipeline="good"}', values: "0+1000x30" }
      - { series: 'hushstream_filtered_total{pipeline="good"}', values: "0x30" }
      - { series: 'hushstream_rejected_total{pipeline="good",reason="bad_json"}', values: "0x30" }
      - { series: 'hushstream_skipped_total{pipeline="good",operator="fit"}', values: "0+500x30" }
    alert_rule_test:
      - { eval_time: 2m, alertname: HushstreamMostlyUnused }
      - eval_time: 8m
        alertname: HushstreamMostlyUnused
        exp_alerts:
          - exp_labels: { severity: critical, pipeline: bad, operator: fit }
            exp_annotations: { summary: "bad: fit can use hardly any event" }

  - interval: 1m
    input_series:
      # Skips rise from half to all.
      - { series: 'hushstream_events_total{pipeline="bad"}', values: "0+1000x60" }
      - { series: 'hushstream_filtered_total{pipeline="bad"}', values: "0x60" }
      - { series: 'hushstream_rejected_total{pipeline="bad",reason="bad_json"}', values: "0x60" }
      - { series: 'hushstream_skipped_total{pipeline="bad",operator="fit"}', values: "0+500x40 21000+1000x19" }
    alert_rule_test:
      - { eval_time: 40m, alertname: HushstreamSkipsRising }
      - eval_time: 51m
        alertname: HushstreamSkipsRising
        exp_alerts:
          - exp_labels: { severity: warning, pipeline: bad, operator: fit }
            exp_annotations: { summary: "bad: fit can use fewer events than before" }

  - interval: 1m
    input_series:
      - { series: 'hushstream_events_total{pipeline="bad"}', values: "0+1000x40" }
      - { series: 'hushstream_expired_total{pipeline="bad"}', values: "0x10 200+200x29" }
      - { series: 'hushstream_out_of_window_total{pipeline="bad"}', values: "0x10 200+200x29" }
      # Its windows are a minute long, and grow old.
      - { series: 'hushstream_events_total{pipeline="good"}', values: "0+1000x40" }
      - { series: 'hushstream_expired_total{pipeline="good"}', values: "0+1000x40" }
      - { series: 'hushstream_out_of_window_total{pipeline="good"}', values: "0+1x40" }
    alert_rule_test:
      - { eval_time: 15m, alertname: HushstreamEventsExpiring }
      - eval_time: 30m
        alertname: HushstreamEventsExpiring
        exp_alerts:
          - exp_labels: { severity: warning, pipeline: bad }
            exp_annotations: { summary: "bad: events arrive past their grace, or outside the windows kept; check their clocks" }

  - interval: 1m
    input_series:
      - { series: 'hushstream_unpublished_total{pipeline="bad"}', values: "0x5 1x20" }
      - { series: 'hushstream_unpublished_total{pipeline="good"}', values: "0x15" }
      - { series: 'hushstream_privacy_report_versions{pipeline="bad"}', values: "2x5 3x10" }
      - { series: 'hushstream_privacy_report_versions{pipeline="good"}', values: "1x15" }
    alert_rule_test:
      - { eval_time: 4m, alertname: HushstreamReportsLeftOut }
      - eval_time: 8m
        alertname: HushstreamReportsLeftOut
        exp_alerts:
          - exp_labels: { severity: warning, pipeline: bad }
            exp_annotations: { summary: "bad: some records were left out of an output topic; the log says why" }
      - { eval_time: 17m, alertname: HushstreamReportsLeftOut }
      - { eval_time: 4m, alertname: HushstreamReportsRepeated }
      - eval_time: 8m
        alertname: HushstreamReportsRepeated
        exp_alerts:
          - exp_labels: { severity: critical, pipeline: bad }
            exp_annotations: { summary: "bad has written some reports in over two versions, so its epsilon does not hold" }

  - name: a worker that keeps restarting
    interval: 1m
    input_series:
      - { series: 'hushstream_events_total{pipeline="bad"}', values: "9x5 stale 9 stale 9 stale 9 stale 9 stale 9 9x9" }
      - { series: 'hushstream_last_commit_timestamp_seconds{pipeline="bad",partition="0"}', values: "0+60x5 stale 300 stale 300 stale 300 stale 300 stale 300 960+60x9" }
    alert_rule_test:
      - { eval_time: 7m, alertname: HushstreamPipelineDown }
      - eval_time: 12m
        alertname: HushstreamPipelineDown
        exp_alerts:
          - exp_labels: { severity: critical, pipeline: bad }
            exp_annotations: { summary: "bad has no worker that counts events" }
      - { eval_time: 17m, alertname: HushstreamPipelineDown }

  - name: a lag that stays
    interval: 1m
    input_series:
      - { series: 'hushstream_events_total{pipeline="bad"}', values: "0+6000x60" }
      - { series: 'hushstream_consumer_lag{pipeline="bad",partition="0"}', values: "90000x45 0x14" }
      - { series: 'hushstream_events_total{pipeline="good"}', values: "0+6000x60" }
      - { series: 'hushstream_consumer_lag{pipeline="good",partition="0"}', values: "9000x60" }
    alert_rule_test:
      - { eval_time: 25m, alertname: HushstreamFarBehind }
      - eval_time: 40m
        alertname: HushstreamFarBehind
        exp_alerts:
          - exp_labels: { severity: warning, pipeline: bad }
            exp_annotations: { summary: "bad is far behind its topic, so its results are old" }
      - { eval_time: 47m, alertname: HushstreamFarBehind }

  - name: no events
    interval: 1m
    input_series:
      - { series: 'hushstream_events_total{pipeline="bad"}', values: "0+1x10 10x69 11x9" }
      - { series: 'hushstream_events_total{pipeline="good"}', values: "0+1x90" }
    alert_rule_test:
      - { eval_time: 69m, alertname: HushstreamNoEvents }
      - eval_time: 75m
        alertname: HushstreamNoEvents
        exp_alerts:
          - exp_labels: { severity: info, pipeline: bad }
            exp_annotations: { summary: "bad has counted no event for an hour" }
      - { eval_time: 82m, alertname: HushstreamNoEvents }

  - name: no collector
    interval: 1m
    input_series:
      - { series: 'hushstream_collector_requests_total{pipeline="bad",status="200"}', values: "0x5 stale _x5 0x5" }
      # One of its two is left.
      - { series: 'hushstream_collector_requests_total{pipeline="good",status="200",instance="a"}', values: "0x5 stale" }
      - { series: 'hushstream_collector_requests_total{pipeline="good",status="200",instance="b"}', values: "0x20" }
    alert_rule_test:
      - { eval_time: 7m, alertname: HushstreamCollectorDown }
      - eval_time: 9m
        alertname: HushstreamCollectorDown
        exp_alerts:
          - exp_labels: { severity: critical, pipeline: bad }
            exp_annotations: { summary: "bad has no collector that answers" }
      - { eval_time: 13m, alertname: HushstreamCollectorDown }

  - name: refused requests
    interval: 1m
    input_series:
      - { series: 'hushstream_collector_requests_total{pipeline="bad",status="200"}', values: "0+60x10 600x9 660+60x19" }
      - { series: 'hushstream_collector_requests_total{pipeline="bad",status="403"}', values: "0x10 60+60x9 600x19" }
      # A few of many requests are bad.
      - { series: 'hushstream_collector_requests_total{pipeline="good",status="200"}', values: "0+600x40" }
      - { series: 'hushstream_collector_requests_total{pipeline="good",status="400"}', values: "0+5x40" }
      # A stray request comes at night.
      - { series: 'hushstream_collector_requests_total{pipeline="quiet",status="200"}', values: "0x40" }
      - { series: 'hushstream_collector_requests_total{pipeline="quiet",status="400"}', values: "0x10 1x29" }
    alert_rule_test:
      - { eval_time: 10m, alertname: HushstreamReportsRefused }
      - eval_time: 14m
        alertname: HushstreamReportsRefused
        exp_alerts:
          - exp_labels: { severity: critical, pipeline: bad, status: "403" }
            exp_annotations: { summary: "bad: the collector refuses many requests with status 403" }
      - { eval_time: 27m, alertname: HushstreamReportsRefused }

  - name: a loss that a new worker has at its first scrape
    interval: 1m
    input_series:
      - { series: 'hushstream_lost_total{pipeline="bad",instance="a"}', values: "5x20 stale" }
      - { series: 'hushstream_lost_total{pipeline="bad",instance="b"}', values: "_x40 30x20" }
      # It lost some long ago, and restarts.
      - { series: 'hushstream_lost_total{pipeline="good",instance="a"}', values: "5x20 stale" }
      - { series: 'hushstream_lost_total{pipeline="good",instance="b"}', values: "_x40 5x20" }
    alert_rule_test:
      - { eval_time: 15m, alertname: HushstreamMessagesLost }
      - eval_time: 41m
        alertname: HushstreamMessagesLost
        exp_alerts:
          - exp_labels: { severity: critical, pipeline: bad }
            exp_annotations: { summary: "bad: Kafka deleted messages before they were read" }
      - { eval_time: 52m, alertname: HushstreamMessagesLost }

  - name: a filter that drops everything
    interval: 1m
    input_series:
      - { series: 'hushstream_where_drops_all{pipeline="bad"}', values: "0x5 1x9 0x5" }
      - { series: 'hushstream_where_drops_all{pipeline="good"}', values: "0x5 1x2 0x12" }
    alert_rule_test:
      - { eval_time: 10m, alertname: HushstreamAllFiltered }
      - eval_time: 12m
        alertname: HushstreamAllFiltered
        exp_alerts:
          - exp_labels: { severity: critical, pipeline: bad }
            exp_annotations: { summary: "bad: [input] where drops every event" }
      - { eval_time: 17m, alertname: HushstreamAllFiltered }

  - name: skips of all that a filter lets through
    interval: 1m
    input_series:
      - { series: 'hushstream_events_total{pipeline="bad"}', values: "0+1000x30" }
      - { series: 'hushstream_filtered_total{pipeline="bad"}', values: "0+900x30" }
      - { series: 'hushstream_rejected_total{pipeline="bad",reason="bad_json"}', values: "0x30" }
      - { series: 'hushstream_skipped_total{pipeline="bad",operator="fit"}', values: "0+100x15 1500x14" }
      # Some of its old skips are taken back.
      - { series: 'hushstream_events_total{pipeline="good"}', values: "0+1000x30" }
      - { series: 'hushstream_filtered_total{pipeline="good"}', values: "0x30" }
      - { series: 'hushstream_rejected_total{pipeline="good",reason="bad_json"}', values: "0x30" }
      - { series: 'hushstream_skipped_total{pipeline="good",operator="fit"}', values: "90000x4 89990x25" }
    alert_rule_test:
      - eval_time: 10m
        alertname: HushstreamMostlyUnused
        exp_alerts:
          - exp_labels: { severity: critical, pipeline: bad, operator: fit }
            exp_annotations: { summary: "bad: fit can use hardly any event" }
      - { eval_time: 20m, alertname: HushstreamMostlyUnused }

  - name: every report of one sampled question is unusable, and half of another's
    interval: 1m
    input_series:
      - { series: 'hushstream_events_total{pipeline="p"}', values: "0+1000x30" }
      - { series: 'hushstream_filtered_total{pipeline="p"}', values: "0x30" }
      - { series: 'hushstream_privacy_asked_share{pipeline="p",operator="bad"}', values: "0.1x30" }
      - { series: 'hushstream_privacy_asked_share{pipeline="p",operator="good"}', values: "0.1x30" }
      - { series: 'hushstream_unusable_reports_total{pipeline="p",operator="bad",reason="other_settings"}', values: "0+100x30" }
      - { series: 'hushstream_unusable_reports_total{pipeline="p",operator="good",reason="missing"}', values: "0+50x30" }
    alert_rule_test:
      - eval_time: 10m
        alertname: HushstreamMostlyUnused
        exp_alerts:
          - exp_labels: { severity: critical, pipeline: p, operator: bad }
            exp_annotations: { summary: "p: bad can use hardly any event" }

  - name: one wild value
    interval: 1m
    input_series:
      - { series: 'hushstream_skipped_by_cause{pipeline="bad",operator="fit",cause="wild"}', values: "0x5 1x20" }
      - { series: 'hushstream_skipped_by_cause{pipeline="good",operator="fit",cause="wild"}', values: "3x5 2x20" }
    alert_rule_test:
      - { eval_time: 5m, alertname: HushstreamWildValues }
      - eval_time: 7m
        alertname: HushstreamWildValues
        exp_alerts:
          - exp_labels: { severity: info, pipeline: bad, operator: fit }
            exp_annotations: { summary: "bad: fit has just skipped values too large to be believed" }
      - { eval_time: 17m, alertname: HushstreamWildValues }
