# Alerts for Prometheus. List this file under `rule_files`. They expect the endpoints to be
# scraped with the operator's token, in a job named `cloudfetch`. See docs/monitoring.md.
groups:
  - name: cloudfetch
    rules:
      - alert: CloudFetchEndpointDown
        expr: up{job="cloudfetch"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: CloudFetchStoreDown
        expr: cloudfetch_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its store. Its log gives the reason."

      - alert: CloudFetchTenantDown
        expr: cloudfetch_tenant_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.tenant }} cannot run statements. The log gives the reason."

      - alert: CloudFetchTenantRestarting
        expr: increase(cloudfetch_tenant_restarts_total[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} keeps crashing or breaking a limit."

      - alert: CloudFetchStatementFaults
        expr: increase(cloudfetch_statements_total{outcome="fault"}[10m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "Statements of {{ $labels.tenant }} fail in the store, the disk or the engine."

      - alert: CloudFetchStatementsQueued
        expr: cloudfetch_statements_queued > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Statements of {{ $labels.tenant }} have waited for slots for ten minutes."

      - alert: CloudFetchMemoryNearLimit
        expr: cloudfetch_tenant_memory_bytes / cloudfetch_tenant_memory_limit_bytes > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} uses over 90% of the memory at which it is stopped."

      - alert: CloudFetchStoredBytesNearLimit
        expr: cloudfetch_stored_bytes / cloudfetch_stored_limit_bytes > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} uses over 80% of its room in the store."

      - alert: CloudFetchSessionsNearLimit
        expr: cloudfetch_sessions / cloudfetch_sessions_limit > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} has opened over 80% of the sessions that it may."

      - alert: CloudFetchConnectionsNearLimit
        expr: cloudfetch_connections / cloudfetch_connections_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has over 80% of the connections that it takes."

      - alert: CloudFetchLoginsRefused
        expr: rate(cloudfetch_logins_refused_total[5m]) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing tokens. Its log gives the addresses."
