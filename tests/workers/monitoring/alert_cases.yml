# Cases for `promtool test rules`: when each alert fires, and when it stays quiet.
rule_files: [../../../deploy/memspool.rules.yml]
tests:
  - name: two targets report a profile that is in every kind of trouble, and one that is paused
    interval: 1m
    input_series:
      - {series: 'memspool_journal_up{instance="a"}', values: 1x10}
      - {series: 'memspool_journal_up{instance="b"}', values: 0x10}
      - {series: 'memspool_workers{profile="work"}', values: 0x10}
      - {series: 'memspool_workers{profile="idle"}', values: 0x10}
      - {series: 'memspool_backlog_jobs{profile="work",provider="mem0"}', values: 4x10}
      - {series: 'memspool_backlog_jobs{profile="idle",provider="mem0"}', values: 0x10}
      - {series: 'memspool_breaker_state{profile="work",provider="mem0",state="held"}', values: 1x10}
      - {series: 'memspool_breaker_state{profile="idle",provider="mem0",state="open"}', values: 1x10}
      - {series: 'memspool_oldest_pending_seconds{profile="work",provider="mem0"}', values: 1500+60x10}
      - {series: 'memspool_oldest_pending_seconds{profile="paused",provider="mem0"}', values: 9000x10}
      - {series: 'memspool_paused{profile="work",provider="mem0"}', values: 0x10}
      - {series: 'memspool_paused{profile="paused",provider="mem0"}', values: 1x10}
      - {series: 'memspool_dead_letters{instance="a",profile="work",provider="mem0"}', values: 0 0 3x8}
      - {series: 'memspool_dead_letters{instance="b",profile="work",provider="mem0"}', values: 0 0 3x8}
    promql_expr_test:
      - {eval_time: 1m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 9m
        expr: count by (alertname, profile) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="MemspoolNoWorker",profile="work"}', value: 1}
          - {labels: '{alertname="MemspoolHeld",profile="work"}', value: 1}
          - {labels: '{alertname="MemspoolBehind",profile="work"}', value: 1}
          - {labels: '{alertname="MemspoolDeadLetters",profile="work"}', value: 1}
  - name: no target can read the journal
    interval: 1m
    input_series:
      - {series: memspool_journal_up, values: 1 0x5}
    alert_rule_test:
      - {eval_time: 2m, alertname: MemspoolUnseen, exp_alerts: []}
      - eval_time: 4m
        alertname: MemspoolUnseen
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: The journal or the exporter is down}
