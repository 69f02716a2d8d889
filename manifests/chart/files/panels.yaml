# The dashboard's panels, three per row. The key of each query is its legend.
panels:
  - title: Pods
    queries:
      ready: sum(roster_ready{RELEASE_LABELS})
      members: max(roster_members{RELEASE_LABELS})
      candidates: max(roster_candidates{RELEASE_LABELS})
  - title: Daemons by verdict
    queries:
      "{{state}}": sum by (state) (roster_cluster_state{RELEASE_LABELS})
  - title: Reasons for WAITING
    queries:
      "{{kind}}": max by (kind) (roster_reasons{RELEASE_LABELS}) > 0
  - title: Requests
    unit: reqps
    queries:
      arrived: sum(rate(roster_gate_requests_total{RELEASE_LABELS}[$__rate_interval]))
      "failed: {{cause}}": sum by (cause) (rate(roster_gate_refusals_total{RELEASE_LABELS}[$__rate_interval])) > 0
  - title: Gate activity
    queries:
      held: sum(roster_gate_held{RELEASE_LABELS})
      queued: sum(roster_gate_queued{RELEASE_LABELS})
      in flight: sum(roster_gate_in_flight{RELEASE_LABELS})
      connections: sum(roster_gate_connections{RELEASE_LABELS})
  - title: Hold and handoff duration, 99th percentile
    unit: s
    queries:
      held request: histogram_quantile(0.99, sum by (le) (rate(roster_gate_hold_seconds_bucket{RELEASE_LABELS}[$__rate_interval])))
      handoff: histogram_quantile(0.99, sum by (le) (rate(roster_handoff_seconds_bucket{RELEASE_LABELS}[$__rate_interval])))
  - title: Handoffs
    queries:
      "{{cause}} {{outcome}}": max by (cause, outcome) (increase(roster_handoffs_total{RELEASE_LABELS}[$__rate_interval])) > 0
      "waiting for {{pod}}": roster_handoff_pending{RELEASE_LABELS} > 0
  - title: Remaining lease
    unit: s
    queries:
      "{{pod}}": roster_lease_seconds{RELEASE_LABELS}
  - title: Storage health
    queries:
      "{{pod}}": roster_storage_healthy{RELEASE_LABELS}
  - title: Write-back backlog
    queries:
      "{{pod}}": roster_write_back_objects{RELEASE_LABELS}
  - title: Write-back objects lost
    queries:
      "{{pod}}": increase(roster_write_back_lost_objects_total{RELEASE_LABELS}[$__rate_interval])
  - title: Errors
    unit: ops
    queries:
      "watch on {{resource}}": sum by (resource) (rate(roster_watch_errors_total{RELEASE_LABELS}[$__rate_interval]))
      "poll of {{target}}": sum by (target) (rate(roster_poll_errors_total{RELEASE_LABELS}[$__rate_interval]))
