# Prometheus alert rules. List this file under `rule_files`, and scrape every server or node.
# Rules about a whole cluster group by `job`, so give each cluster a job of its own.
groups:
  - name: tensortable-server
    rules:
      - alert: TensorTableNotServing
        expr: tensortable_serving == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has been loading or stopping for 15 minutes."
      - alert: TensorTableStorageFailed
        expr: tensortable_storage_failed > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} takes no writes. Repair its disk, and restart it."
      - alert: TensorTableDamage
        expr: tensortable_resource_damaged > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} in {{ $labels.container }} is damaged on {{ $labels.instance }}."
      - alert: TensorTableMemoryNearlyFull
        expr: tensortable_memory_kept_bytes / tensortable_memory_kept_limit_bytes > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory for resources."
      - alert: TensorTableDiskNearlyFull
        expr: tensortable_disk_free_bytes / tensortable_disk_bytes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its disk free."
      - alert: TensorTableSnapshotsFailing
        expr: increase(tensortable_resource_snapshot_failures_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The journal of {{ $labels.name }} is growing on {{ $labels.instance }}. Its log says why."
      - alert: TensorTableRefusingCalls
        expr: >-
          sum by (job, instance, reason) (rate(tensortable_errors_total{
          code=~"UNAVAILABLE|RESOURCE_EXHAUSTED|INTERNAL", reason!="WAITING_FOR_RANKS"}[2m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing calls with {{ $labels.reason }}."
      - alert: TensorTableCredentialsBad
        expr: tensortable_tokens_file_faults > 0 or tensortable_tokens == 0 or tensortable_tls_files_bad > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use its tokens file or its TLS files. Its log says why."

  - name: tensortable-cluster
    rules:
      - alert: TensorTableEtcdUnusable
        expr: tensortable_cluster_catalog_usable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use etcd, which is down, full or not its own."
      - alert: TensorTableNodeDown
        expr: max by (job) (tensortable_cluster_nodes - tensortable_cluster_nodes_up) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Nodes that are down: {{ $value }}. `tensortable cluster status --check` names them."
      - alert: TensorTableNamesBlocked
        expr: max by (job) (tensortable_cluster_nodes_blocking) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No name can be deleted or replaced until the nodes that are down are started or drained."
      - alert: TensorTableLinkDown
        expr: tensortable_cluster_peers_unreached > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot call {{ $value }} of the nodes that are up."
      - alert: TensorTableMoveStuck
        expr: max by (job) (tensortable_cluster_moves_stuck) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Replicas that no node could fetch: {{ $value }}. `tensortable cluster status` has the errors."
      - alert: TensorTableKeptShards
        expr: sum by (job) (tensortable_cluster_kept_shards) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Shards that await recovery or discarding: {{ $value }}. See `tensortable cluster kept`."
      - alert: TensorTableShardDown
        expr: max by (job) (tensortable_cluster_shards_down) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Shards with no whole replica up: {{ $value }}. `tensortable cluster status --check` names them."
      - alert: TensorTableShardRefusesWrites
        expr: tensortable_cluster_primaries_unwritable > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} leads shards that refuse writes: {{ $value }}."
      - alert: TensorTableShardShortOfReplicas
        expr: max by (job) (tensortable_cluster_shards_short) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Shards that have been short of replicas for 15 minutes: {{ $value }}."
      - alert: TensorTableReplicaLags
        expr: tensortable_cluster_replica_lag_writes > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A follower of {{ $labels.instance }} lacks {{ $value }} writes."
      - alert: TensorTableFailover
        expr: increase(tensortable_cluster_failovers_total[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has taken over shards from a primary that fell silent."
