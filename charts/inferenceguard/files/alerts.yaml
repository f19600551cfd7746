# A plain Prometheus rule file. `critical` means that callers are failing, or soon will be; `warning` is a ticket.
# The operator's gauges are read with `max`, so that a change of leader neither doubles an alert nor renames it.
groups:
- name: inferenceguard
  rules:
  - alert: InferenceGuardBadAnswers
    # The checks that are enforced by default, whatever the mode: under Observe the caller gets the bad answer itself.
    expr: |
      (
        sum by (namespace, guard) (increase(inferenceguard_faults_total{code=~"empty_response|engine_error|incomplete_response|token_loop|invalid_embedding|stalled"}[5m]))
        - sum by (namespace, guard) (increase(inferenceguard_rescues_total[5m]))
        >= 5
      )
      / sum by (namespace, guard) (increase(inferenceguard_requests_total[5m])) > 0.05
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: Callers of {{ $labels.guard }} get bad answers that no retry rescues.
      runbook_url: docs/troubleshooting.md#inferenceguardbadanswers

  - alert: InferenceGuardAllReplicasFail
    expr: max by (namespace, guard, canary) (inferenceguard_all_replicas_fail) == 1
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: Every replica of {{ $labels.guard }} fails the canary {{ $labels.canary }}.
      runbook_url: docs/troubleshooting.md#inferenceguardallreplicasfail

  - alert: InferenceGuardNoReplicas
    # A model that is scaled to zero, and that nobody asks for, is no emergency.
    expr: |
      sum by (namespace, guard) (label_replace(
        rate(envoy_cluster_upstream_cx_none_healthy[5m]), "guard", "$1", "envoy_cluster_name", "guard/(.+)"
      )) > 0
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: Requests arrive for {{ $labels.guard }}, and it has no replica in rotation.
      runbook_url: docs/troubleshooting.md#inferenceguardnoreplicas

  - alert: InferenceGuardGatewayDown
    expr: max by (namespace, kind) (inferenceguard_operator_peers) == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No gateway pod's {{ $labels.kind }} is connected to the operator.
      runbook_url: docs/troubleshooting.md#inferenceguardgatewaydown

  - alert: InferenceGuardOperatorDown
    expr: absent(inferenceguard_operator_leader == 1)
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: No operator is leading, so canaries have stopped and the gateway's list of replicas may be going stale.
      runbook_url: docs/troubleshooting.md#inferenceguardoperatordown

  - alert: InferenceGuardOverloaded
    # Longer than the window, so that one burst does not fire it.
    expr: sum by (namespace, guard) (increase(inferenceguard_refusals_total{code="guard_unavailable", enforced="true"}[5m])) >= 5
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: The gateway is too busy for {{ $labels.guard }}, and is refusing its requests.
      runbook_url: docs/troubleshooting.md#inferenceguardoverloaded

  - alert: InferenceGuardRevisionWorse
    expr: max by (namespace, guard, revision) (inferenceguard_revision_worse) == 1
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: Revision {{ $labels.revision }} of {{ $labels.guard }} fails more live requests than the one before it. Roll back.
      runbook_url: docs/troubleshooting.md#inferenceguardrevisionworse

  - alert: InferenceGuardReplicaBad
    # AllReplicasFail has an alert of its own, and whoever annotated a pod knows about it.
    expr: max by (namespace, guard, group, nodes) (inferenceguard_bad_group_info{reason!~"AllReplicasFail|Annotated"}) == 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The replica {{ $labels.group }} of {{ $labels.guard }} gives bad answers. Its nodes are [{{ $labels.nodes }}].
      runbook_url: docs/troubleshooting.md#inferenceguardreplicabad

  - alert: InferenceGuardNodeSuspected
    # One alert for each node, however many guards have suffered there.
    expr: max by (namespace, node) (inferenceguard_suspect_node_info) == 1
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: Different groups have gone bad on the node {{ $labels.node }}.
      runbook_url: docs/troubleshooting.md#inferenceguardnodesuspected

  - alert: InferenceGuardFailingOpen
    # Longer than the window, so that one restart of a processor does not fire it.
    expr: sum by (namespace, pod) (rate(envoy_http_ext_proc_attempt_failure_mode_allowed[5m])) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The processor in {{ $labels.pod }} does not answer, so requests pass unjudged.
      runbook_url: docs/troubleshooting.md#inferenceguardfailingopen

  - alert: InferenceGuardPickerDown
    # A guard that has left its picker keeps an empty cluster, so only one with ready Pods counts.
    expr: |
      count by (namespace, envoy_cluster_name) (
        envoy_cluster_membership_healthy{envoy_cluster_name=~"picker/.+"} == 0 and envoy_cluster_membership_total > 0
      )
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The gateway gets no answer from {{ $labels.envoy_cluster_name }}, though its Pods are Ready.
      runbook_url: docs/troubleshooting.md#inferenceguardpickerdown

  - alert: InferenceGuardUnjudged
    # Not the reasons that a caller's own request, or a choice in the spec, explains.
    expr: |
      (
        sum by (namespace, guard, stage, reason) (increase(inferenceguard_unjudged_total{reason!~"unreadable|inexact|no_tokenizer"}[15m]))
        >= 5
      )
      / on (namespace, guard) group_left sum by (namespace, guard) (increase(inferenceguard_requests_total[15m])) > 0.05
    for: 20m
    labels: {severity: warning}
    annotations:
      summary: The {{ $labels.stage }} checks of {{ $labels.guard }} are being skipped ({{ $labels.reason }}).
      runbook_url: docs/troubleshooting.md#inferenceguardunjudged

  - alert: InferenceGuardNotInForce
    expr: max by (namespace, condition) (inferenceguard_operator_guards{condition=~"Accepted|Programmed", status="False"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: '{{ $labels.condition }} is False on {{ $value }} of the guards.'
      runbook_url: docs/troubleshooting.md#inferenceguardnotinforce

  - alert: InferenceGuardProcessorBusy
    # At 1 a processor begins to shed, so this comes before Unjudged and Overloaded.
    expr: max by (namespace, pod) (avg_over_time(inferenceguard_processor_load[10m])) > 0.8
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A processor in {{ $labels.pod }} is close to shedding its checks.
      runbook_url: docs/troubleshooting.md#inferenceguardprocessorbusy

  - alert: InferenceGuardFallingBack
    # Long enough for a model that was scaled to zero to load.
    expr: |
      (sum by (namespace, guard) (increase(inferenceguard_fallbacks_total[5m])) >= 5)
      > 0.05 * sum by (namespace, guard) (increase(inferenceguard_requests_total[5m]))
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: Callers of {{ $labels.guard }} are being answered by its fallback.
      runbook_url: docs/troubleshooting.md#inferenceguardfallingback

  - alert: InferenceGuardReplicaSlow
    # A slow group stays in rotation, so ReplicaBad does not cover it.
    expr: max by (namespace, guard, group) (inferenceguard_group_slow) == 1
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: The replica {{ $labels.group }} of {{ $labels.guard }} is several times slower than its peers.
      runbook_url: docs/troubleshooting.md#inferenceguardreplicaslow

  - alert: InferenceGuardReplicasKeepHanging
    # A restart ends each hang before ReplicaBad would fire.
    expr: sum by (namespace, guard) (increase(inferenceguard_health_events_total{reason="Unresponsive"}[6h])) > 2.5
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: Replicas of {{ $labels.guard }} have hung three times or more in six hours.
      runbook_url: docs/troubleshooting.md#inferenceguardreplicaskeephanging

  - alert: InferenceGuardResumesFailing
    # Not `unsafe`, which the request itself explains.
    expr: sum by (namespace, guard) (increase(inferenceguard_resumes_total{result=~"exhausted|no_room"}[15m])) >= 5
    for: 20m
    labels: {severity: warning}
    annotations:
      summary: Streams of {{ $labels.guard }} cannot be resumed.
      runbook_url: docs/troubleshooting.md#inferenceguardresumesfailing
