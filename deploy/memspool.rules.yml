# Prometheus alert rules for Memspool. docs/monitoring.md says how to load them.
# Every target reports the whole journal, so the rules combine targets with max, never sum.
groups:
  - name: memspool
    rules:
      - alert: MemspoolUnseen
        expr: absent(memspool_journal_up == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The journal or the exporter is down
      - alert: MemspoolNoWorker
        expr: max by (profile) (memspool_backlog_jobs) > 0 and max by (profile) (memspool_workers) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.profile }} has work and no worker"
      - alert: MemspoolHeld
        expr: max by (profile, provider) (memspool_breaker_state{state="held"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A setting for {{ $labels.provider }} is wrong; see memspool status"
      - alert: MemspoolBehind
        expr: max by (profile, provider) (memspool_oldest_pending_seconds unless memspool_paused == 1) > 1800
        labels: {severity: warning}
        annotations:
          summary: "A job for {{ $labels.provider }} has waited half an hour"
      - alert: MemspoolDeadLetters
        expr: max by (profile, provider) (memspool_dead_letters) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.profile }} has dead letters; see memspool jobs list"
