# Gives each node a lasting name. Clients reach every node by its own, so nothing balances load.
apiVersion: v1
kind: Service
metadata:
  name: tensortable
  labels:
    app.kubernetes.io/name: tensortable
spec:
  clusterIP: None
  # A node tells etcd its name before it is ready, and serves each resource as soon as that is
  # loaded. So the name must resolve from the pod's start to its end.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: tensortable
  ports:
    - name: grpc
      port: 7433
      targetPort: grpc
    - name: direct
      port: 8433
      targetPort: direct
    - name: metrics
      port: 9433
      targetPort: metrics
