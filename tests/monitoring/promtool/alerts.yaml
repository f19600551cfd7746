# For `promtool test rules`. Each alert has a case in which it fires, and near misses in which it must not.
rule_files: [../../../charts/inferenceguard/files/alerts.yaml]
evaluation_interval: 1m
tests:
- name: bad answers reach callers, in either mode
  interval: 1m
  input_series:
  - series: inferenceguard_requests_total{guard="a/failing"}
    values: 0+100x30
  - series: inferenceguard_faults_total{guard="a/failing", code="empty_response", enforced="true"}
    values: 0+20x30
  - series: inferenceguard_rescues_total{guard="a/failing"}
    values: 0+5x30
  - series: inferenceguard_requests_total{guard="a/observed"}
    values: 0+100x30
  - series: inferenceguard_faults_total{guard="a/observed", code="empty_response", enforced="false"}
    values: 0+10x30
  - series: inferenceguard_rescues_total{guard="a/observed"}
    values: 0x30
  alert_rule_test:
  - {eval_time: 9m, alertname: InferenceGuardBadAnswers}
  - eval_time: 15m
    alertname: InferenceGuardBadAnswers
    exp_alerts:
    - exp_labels: {severity: critical, guard: a/failing}
      exp_annotations:
        summary: Callers of a/failing get bad answers that no retry rescues.
        runbook_url: docs/troubleshooting.md#inferenceguardbadanswers
    - exp_labels: {severity: critical, guard: a/observed}
      exp_annotations:
        summary: Callers of a/observed get bad answers that no retry rescues.
        runbook_url: docs/troubleshooting.md#inferenceguardbadanswers

- name: rescued, rare, few, brief or doubtful faults wake nobody
  interval: 1m
  input_series:
  - series: inferenceguard_requests_total{guard="a/rescued"}
    values: 0+100x30
  - series: inferenceguard_faults_total{guard="a/rescued", code="empty_response", enforced="true"}
    values: 0+50x30
  - series: inferenceguard_rescues_total{guard="a/rescued"}
    values: 0+50x30
  - series: inferenceguard_requests_total{guard="a/rare"}
    values: 0+100x30
  - series: inferenceguard_faults_total{guard="a/rare", code="empty_response", enforced="true"}
    values: 0+4x30
  - series: inferenceguard_rescues_total{guard="a/rare"}
    values: 0x30
  - series: inferenceguard_requests_total{guard="a/quiet"}
    values: 0+1x30
  - series: inferenceguard_faults_total{guard="a/quiet", code="empty_response", enforced="true"}
    values: 0+0.5x30
  - series: inferenceguard_rescues_total{guard="a/quiet"}
    values: 0x30
  - series: inferenceguard_requests_total{guard="a/brief"}
    values: 0+100x30
  - series: inferenceguard_faults_total{guard="a/brief", code="empty_response", enforced="true"}
    values: 0+100x2 200x28
  - series: inferenceguard_rescues_total{guard="a/brief"}
    values: 0x30
  - series: inferenceguard_requests_total{guard="a/doubtful"}
    values: 0+100x30
  - series: inferenceguard_faults_total{guard="a/doubtful", code="invalid_json", enforced="false"}
    values: 0+50x30
  - series: inferenceguard_rescues_total{guard="a/doubtful"}
    values: 0x30
  alert_rule_test:
  - {eval_time: 12m, alertname: InferenceGuardBadAnswers}
  - {eval_time: 25m, alertname: InferenceGuardBadAnswers}

- name: every replica fails a canary, as two operators report
  interval: 1m
  input_series:
  - series: inferenceguard_all_replicas_fail{guard="a/llama", canary="tools", pod="one"}
    values: 0 1x9 0x5
  - series: inferenceguard_all_replicas_fail{guard="a/llama", canary="tools", pod="two"}
    values: 0 1x9 0x5
  - series: inferenceguard_all_replicas_fail{guard="a/llama", canary="answer", pod="one"}
    values: 0x15
  alert_rule_test:
  - {eval_time: 4m, alertname: InferenceGuardAllReplicasFail}
  - eval_time: 7m
    alertname: InferenceGuardAllReplicasFail
    exp_alerts:
    - exp_labels: {severity: critical, guard: a/llama, canary: tools}
      exp_annotations:
        summary: Every replica of a/llama fails the canary tools.
        runbook_url: docs/troubleshooting.md#inferenceguardallreplicasfail
  - {eval_time: 12m, alertname: InferenceGuardAllReplicasFail}

- name: no replica matters only when somebody asks
  interval: 1m
  input_series:
  - series: envoy_cluster_upstream_cx_none_healthy{envoy_cluster_name="guard/a/down"}
    values: 0+5x20
  - series: envoy_cluster_upstream_cx_none_healthy{envoy_cluster_name="guard/a/idle"}
    values: 7x20
  alert_rule_test:
  - {eval_time: 9m, alertname: InferenceGuardNoReplicas}
  - eval_time: 15m
    alertname: InferenceGuardNoReplicas
    exp_alerts:
    - exp_labels: {severity: critical, guard: a/down}
      exp_annotations:
        summary: Requests arrive for a/down, and it has no replica in rotation.
        runbook_url: docs/troubleshooting.md#inferenceguardnoreplicas

- name: a follower has no peers, but the leader loses its processors
  interval: 1m
  input_series:
  - series: inferenceguard_operator_peers{kind="envoy", pod="follower"}
    values: 0x20
  - series: inferenceguard_operator_peers{kind="envoy", pod="leader"}
    values: 2x20
  - series: inferenceguard_operator_peers{kind="processor", pod="follower"}
    values: 0x20
  - series: inferenceguard_operator_peers{kind="processor", pod="leader"}
    values: 2x9 0x10
  alert_rule_test:
  - {eval_time: 13m, alertname: InferenceGuardGatewayDown}
  - eval_time: 16m
    alertname: InferenceGuardGatewayDown
    exp_alerts:
    - exp_labels: {severity: critical, kind: processor}
      exp_annotations:
        summary: No gateway pod's processor is connected to the operator.
        runbook_url: docs/troubleshooting.md#inferenceguardgatewaydown

- name: a handover, then no leader, then no operator at all
  interval: 1m
  input_series:
  - series: inferenceguard_operator_leader{pod="one"}
    values: 1x4 0x30 stale
  - series: inferenceguard_operator_leader{pod="two"}
    values: 0x6 1x12 0x15 stale
  alert_rule_test:
  - {eval_time: 19m, alertname: InferenceGuardOperatorDown}
  - eval_time: 32m
    alertname: InferenceGuardOperatorDown
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: No operator is leading, so canaries have stopped and the gateway's list of replicas may be going stale.
        runbook_url: docs/troubleshooting.md#inferenceguardoperatordown
  - eval_time: 45m
    alertname: InferenceGuardOperatorDown
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: No operator is leading, so canaries have stopped and the gateway's list of replicas may be going stale.
        runbook_url: docs/troubleshooting.md#inferenceguardoperatordown

- name: a group stays bad
  interval: 1m
  input_series:
  - series: inferenceguard_bad_group_info{guard="a/llama", group="llama-1", nodes="n3,n4", reason="CanaryFailed"}
    values: 1x20
  - series: inferenceguard_bad_group_info{guard="a/llama", group="llama-2", nodes="n5", reason="Annotated"}
    values: 1x20
  - series: inferenceguard_bad_group_info{guard="a/llama", group="llama-3", nodes="n6", reason="AllReplicasFail"}
    values: 1x20
  - series: inferenceguard_bad_group_info{guard="a/llama", group="llama-4", nodes="n7", reason="CanaryFailed"}
    values: 1x12 stale
  alert_rule_test:
  - {eval_time: 14m, alertname: InferenceGuardReplicaBad}
  - eval_time: 16m
    alertname: InferenceGuardReplicaBad
    exp_alerts:
    - exp_labels: {severity: warning, guard: a/llama, group: llama-1, nodes: "n3,n4"}
      exp_annotations:
        summary: The replica llama-1 of a/llama gives bad answers. Its nodes are [n3,n4].
        runbook_url: docs/troubleshooting.md#inferenceguardreplicabad

- name: a processor keeps failing open; one restart is let go
  interval: 1m
  input_series:
  - series: envoy_http_ext_proc_attempt_failure_mode_allowed{pod="one"}
    values: 0+9x20
  - series: envoy_http_ext_proc_attempt_failure_mode_allowed{pod="restarted"}
    values: 0 0 90x18
  alert_rule_test:
  - {eval_time: 9m, alertname: InferenceGuardFailingOpen}
  - eval_time: 13m
    alertname: InferenceGuardFailingOpen
    exp_alerts:
    - exp_labels: {severity: warning, pod: one}
      exp_annotations:
        summary: The processor in one does not answer, so requests pass unjudged.
        runbook_url: docs/troubleshooting.md#inferenceguardfailingopen

- name: a picker is ready and does not answer; one that a guard has left is let go
  interval: 1m
  input_series:
  - {series: 'envoy_cluster_membership_healthy{envoy_cluster_name="picker/a/llama"}', values: 1 0x10}
  - {series: 'envoy_cluster_membership_total{envoy_cluster_name="picker/a/llama"}', values: 1x11}
  - {series: 'envoy_cluster_membership_healthy{envoy_cluster_name="picker/a/left"}', values: 0x11}
  - {series: 'envoy_cluster_membership_total{envoy_cluster_name="picker/a/left"}', values: 0x11}
  alert_rule_test:
  - {eval_time: 5m, alertname: InferenceGuardPickerDown}
  - eval_time: 8m
    alertname: InferenceGuardPickerDown
    exp_alerts:
    - exp_labels: {severity: warning, envoy_cluster_name: picker/a/llama}
      exp_annotations:
        summary: The gateway gets no answer from picker/a/llama, though its Pods are Ready.
        runbook_url: docs/troubleshooting.md#inferenceguardpickerdown

- name: checks are skipped for a reason of ours
  interval: 1m
  input_series:
  - series: inferenceguard_requests_total{guard="a/llama"}
    values: 0+100x40
  - series: inferenceguard_requests_total{guard="a/quiet"}
    values: 0+0.2x40
  - series: inferenceguard_unjudged_total{guard="a/llama", stage="quota", reason="store_unavailable"}
    values: 0+100x40
  - series: inferenceguard_unjudged_total{guard="a/llama", stage="request", reason="inexact"}
    values: 0+100x40
  - series: inferenceguard_unjudged_total{guard="a/llama", stage="response", reason="too_large"}
    values: 0+1x40
  - series: inferenceguard_unjudged_total{guard="a/quiet", stage="response", reason="unknown_format"}
    values: 0+0.2x40
  alert_rule_test:
  - {eval_time: 19m, alertname: InferenceGuardUnjudged}
  - eval_time: 30m
    alertname: InferenceGuardUnjudged
    exp_alerts:
    - exp_labels: {severity: warning, guard: a/llama, stage: quota, reason: store_unavailable}
      exp_annotations:
        summary: The quota checks of a/llama are being skipped (store_unavailable).
        runbook_url: docs/troubleshooting.md#inferenceguardunjudged

- name: guards are not accepted
  interval: 1m
  input_series:
  - series: inferenceguard_operator_guards{condition="Accepted", status="False", pod="one"}
    values: 2x20
  - series: inferenceguard_operator_guards{condition="Accepted", status="False", pod="two"}
    values: 2x20
  - series: inferenceguard_operator_guards{condition="Accepted", status="True", pod="one"}
    values: 5x20
  - series: inferenceguard_operator_guards{condition="Counting", status="False", pod="one"}
    values: 1x20
  alert_rule_test:
  - {eval_time: 14m, alertname: InferenceGuardNotInForce}
  - eval_time: 16m
    alertname: InferenceGuardNotInForce
    exp_alerts:
    - exp_labels: {severity: warning, condition: Accepted}
      exp_annotations:
        summary: Accepted is False on 2 of the guards.
        runbook_url: docs/troubleshooting.md#inferenceguardnotinforce

- name: steady refusals for overload, and not a burst or a spent quota
  interval: 1m
  input_series:
  - series: inferenceguard_refusals_total{guard="a/x", code="guard_unavailable", enforced="true"}
    values: 0+10x60
  - series: inferenceguard_refusals_total{guard="a/burst", code="guard_unavailable", enforced="true"}
    values: 0x9 500x50
  - series: inferenceguard_refusals_total{guard="a/quota", code="quota_exceeded", enforced="true"}
    values: 0+10x60
  alert_rule_test:
  - {eval_time: 9m, alertname: InferenceGuardOverloaded}
  - eval_time: 16m
    alertname: InferenceGuardOverloaded
    exp_alerts:
    - exp_labels: {severity: critical, guard: a/x}
      exp_annotations:
        summary: The gateway is too busy for a/x, and is refusing its requests.
        runbook_url: docs/troubleshooting.md#inferenceguardoverloaded

- name: one busy worker, and not a spike
  interval: 1m
  input_series:
  - series: inferenceguard_processor_load{pod="p", worker="0"}
    values: 0.9+0x60
  - series: inferenceguard_processor_load{pod="p", worker="1"}
    values: 0x60
  - series: inferenceguard_processor_load{pod="q"}
    values: 0x15 2 2 0x40
  alert_rule_test:
  - {eval_time: 10m, alertname: InferenceGuardProcessorBusy}
  - eval_time: 20m
    alertname: InferenceGuardProcessorBusy
    exp_alerts:
    - exp_labels: {severity: warning, pod: p}
      exp_annotations:
        summary: A processor in p is close to shedding its checks.
        runbook_url: docs/troubleshooting.md#inferenceguardprocessorbusy

- name: a guard that is down and falls back, and not one that seldom does
  interval: 1m
  input_series:
  - series: inferenceguard_fallbacks_total{guard="a/x"}
    values: 0+10x60
  - series: inferenceguard_requests_total{guard="a/x"}
    values: 0x60
  - series: inferenceguard_fallbacks_total{guard="a/rare"}
    values: 0+10x60
  - series: inferenceguard_requests_total{guard="a/rare"}
    values: 0+1000x60
  alert_rule_test:
  - {eval_time: 25m, alertname: InferenceGuardFallingBack}
  - eval_time: 40m
    alertname: InferenceGuardFallingBack
    exp_alerts:
    - exp_labels: {severity: warning, guard: a/x}
      exp_annotations:
        summary: Callers of a/x are being answered by its fallback.
        runbook_url: docs/troubleshooting.md#inferenceguardfallingback

- name: a replica that stays slow, and not one that recovers
  interval: 1m
  input_series:
  - series: inferenceguard_group_slow{guard="a/x", group="g"}
    values: 1+0x60
  - series: inferenceguard_group_slow{guard="a/x", group="h"}
    values: 1+0x20 0x40
  alert_rule_test:
  - {eval_time: 25m, alertname: InferenceGuardReplicaSlow}
  - eval_time: 35m
    alertname: InferenceGuardReplicaSlow
    exp_alerts:
    - exp_labels: {severity: warning, guard: a/x, group: g}
      exp_annotations:
        summary: The replica g of a/x is several times slower than its peers.
        runbook_url: docs/troubleshooting.md#inferenceguardreplicaslow

- name: a third hang, and not a second
  interval: 1m
  input_series:
  - series: inferenceguard_health_events_total{guard="a/x", reason="Unresponsive"}
    values: 0x9 1x9 2x19 3x20
  - series: inferenceguard_health_events_total{guard="a/twice", reason="Unresponsive"}
    values: 0x9 1x9 2x40
  alert_rule_test:
  - {eval_time: 35m, alertname: InferenceGuardReplicasKeepHanging}
  - eval_time: 50m
    alertname: InferenceGuardReplicasKeepHanging
    exp_alerts:
    - exp_labels: {severity: warning, guard: a/x}
      exp_annotations:
        summary: Replicas of a/x have hung three times or more in six hours.
        runbook_url: docs/troubleshooting.md#inferenceguardreplicaskeephanging

- name: resumes that run out, and not those that are unsafe
  interval: 1m
  input_series:
  - series: inferenceguard_resumes_total{guard="a/x", result="exhausted"}
    values: 0+2x60
  - series: inferenceguard_resumes_total{guard="a/tools", result="unsafe"}
    values: 0+2x60
  alert_rule_test:
  - {eval_time: 15m, alertname: InferenceGuardResumesFailing}
  - eval_time: 30m
    alertname: InferenceGuardResumesFailing
    exp_alerts:
    - exp_labels: {severity: warning, guard: a/x}
      exp_annotations:
        summary: Streams of a/x cannot be resumed.
        runbook_url: docs/troubleshooting.md#inferenceguardresumesfailing

- name: a revision that is worse than the last, and not its predecessor
  interval: 1m
  input_series:
  - series: inferenceguard_revision_worse{guard="a/llama", revision="old"}
    values: 0x10
  - series: inferenceguard_revision_worse{guard="a/llama", revision="new"}
    values: 0x4 1x5
  alert_rule_test:
  - {eval_time: 4m, alertname: InferenceGuardRevisionWorse}
  - eval_time: 7m
    alertname: InferenceGuardRevisionWorse
    exp_alerts:
    - exp_labels: {severity: critical, guard: a/llama, revision: new}
      exp_annotations:
        summary: Revision new of a/llama fails more live requests than the one before it. Roll back.
        runbook_url: docs/troubleshooting.md#inferenceguardrevisionworse

- name: a node that two guards suspect is named once
  interval: 1m
  input_series:
  - series: inferenceguard_suspect_node_info{guard="a/llama", node="gpu-7"}
    values: 1x10
  - series: inferenceguard_suspect_node_info{guard="b/qwen", node="gpu-7"}
    values: 1x10
  alert_rule_test:
  - {eval_time: 0m, alertname: InferenceGuardNodeSuspected}
  - eval_time: 2m
    alertname: InferenceGuardNodeSuspected
    exp_alerts:
    - exp_labels: {severity: warning, node: gpu-7}
      exp_annotations:
        summary: Different groups have gone bad on the node gpu-7.
        runbook_url: docs/troubleshooting.md#inferenceguardnodesuspected
