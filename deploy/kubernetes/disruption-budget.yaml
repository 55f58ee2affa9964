# With two replicas of a static shard, one is then always up.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tensortable
  labels:
    app.kubernetes.io/name: tensortable
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: tensortable
