# The metrics show resources' names and sizes, and need no token. The kubelet's probes are exempt.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tensortable
  labels:
    app.kubernetes.io/name: tensortable
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tensortable
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: grpc
        - port: direct
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: metrics
