# Each alert has a section of the same name in docs/runbook.md.
rules:
  - alert: RosterNoPodReady
    expr: max by (namespace, service) (roster_ready{RELEASE_LABELS}) == 0
    for: 1m
    severity: critical
    summary: No HSDS pod can serve.
  - alert: RosterClusterWaiting
    expr: min by (namespace, service) (roster_cluster_state{RELEASE_LABELS,state="WAITING"}) == 1
    for: 2m
    severity: critical
    summary: Every daemon reports that the cluster is WAITING.
  - alert: RosterAbsent
    expr: absent(roster_ready{RELEASE_LABELS})
    for: 5m
    severity: critical
    summary: No daemon reports, so no other alert can fire.
  - alert: RosterStorageUnhealthy
    expr: roster_storage_healthy{RELEASE_LABELS} == 0
    for: 1m
    severity: critical
    summary: "{{ $labels.pod }} reports a storage error."
  - alert: RosterWritesLost
    expr: sum by (namespace, service) (increase(roster_write_back_lost_objects_total{RELEASE_LABELS}[15m])) > 0
    severity: critical
    summary: A dn in write-back mode lost acknowledged writes.
  - alert: RosterHandoffStuck
    expr: roster_handoff_pending{RELEASE_LABELS} == 1
    for: 1m
    severity: warning
    summary: A handoff is waiting for {{ $labels.pod }}.
  - alert: RosterHandoffsAbandoned
    expr: max by (namespace, service) (increase(roster_handoffs_total{RELEASE_LABELS,outcome="abandoned"}[15m])) > 2
    severity: warning
    summary: Handoffs time out repeatedly, and each attempt delays requests.
  - alert: RosterMemberEvicted
    expr: max by (namespace, service) (increase(roster_handoffs_total{RELEASE_LABELS,cause="evict",outcome="done"}[15m])) > 0
    severity: warning
    summary: A member was evicted. In write-back mode, its unstored writes are lost.
  - alert: RosterPodNotReady
    expr: roster_ready{RELEASE_LABELS} == 0
    for: 10m
    severity: warning
    summary: "{{ $labels.pod }} is not serving."
  - alert: RosterPaused
    expr: max by (namespace, service) (roster_paused{RELEASE_LABELS}) == 1
    for: 15m
    severity: warning
    summary: Joins and evictions are paused, so rollouts stall and a failed member is not replaced.
  - alert: RosterWatchBroken
    expr: roster_watch_healthy{RELEASE_LABELS} == 0
    for: 5m
    severity: warning
    summary: "{{ $labels.pod }} cannot watch the {{ $labels.resource }}."
  - alert: RosterGateFailingRequests
    expr: sum by (namespace, service, cause) (increase(roster_gate_refusals_total{RELEASE_LABELS,cause=~"hold_expired|queue_full|too_many_connections|cut|no_answer|storage"}[5m])) > 0
    severity: warning
    summary: The gate failed requests ({{ $labels.cause }}).
