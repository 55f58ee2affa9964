# Three nodes with TLS and tokens. Set the image and etcd's URLs, and make the three Secrets
# first. See docs/cluster-deployment.md.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tensortable
  labels:
    app.kubernetes.io/name: tensortable
spec:
  serviceName: tensortable
  replicas: 3
  # No node needs another in order to start. Updates still take one at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: tensortable
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tensortable
    spec:
      automountServiceAccountToken: false
      # Those variables would start with TENSORTABLE_ too.
      enableServiceLinks: false
      # Calls in progress get 8 seconds.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      # Replicas are put on different nodes, which helps only if those are on different machines.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tensortable
      containers:
        - name: node
          image: tensortable
          imagePullPolicy: IfNotPresent
          args: [serve]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: TENSORTABLE_LISTEN
              value: 0.0.0.0:7433
            - name: TENSORTABLE_DIRECT_LISTEN
              value: 0.0.0.0:8433
            - name: TENSORTABLE_ADVERTISE
              value: $(POD_NAME).tensortable.$(POD_NAMESPACE).svc:7433
            # A folder of its own, as the top of a volume belongs to root and has a lost+found.
            - name: TENSORTABLE_DATA_DIR
              value: /var/lib/tensortable/node
            - name: TENSORTABLE_DEFAULT_REPLICAS
              value: "3"
            - name: TENSORTABLE_LOG_FORMAT
              value: json
            # For the probes and Prometheus. It shows names and sizes, and asks for no token.
            - name: TENSORTABLE_METRICS_LISTEN
              value: 0.0.0.0:9433
            - name: TENSORTABLE_INSECURE_METRICS
              value: "1"
            - name: TENSORTABLE_TLS_CERT
              value: /secrets/tls/tls.crt
            - name: TENSORTABLE_TLS_KEY
              value: /secrets/tls/tls.key
            - name: TENSORTABLE_PEER_CA
              value: /secrets/tls/ca.crt
            - name: TENSORTABLE_TOKENS
              value: /secrets/tokens/tokens
            # The token needs *=admin, as a primary writes to its followers with it.
            - name: TENSORTABLE_PEER_TOKEN_FILE
              value: /secrets/tokens/peer-token
            - name: TENSORTABLE_ETCD
              value: https://etcd:2379
            - name: TENSORTABLE_ETCD_CA
              value: /secrets/etcd/ca.crt
            - name: TENSORTABLE_ETCD_CERT
              value: /secrets/etcd/tls.crt
            - name: TENSORTABLE_ETCD_KEY
              value: /secrets/etcd/tls.key
          ports:
            - name: grpc
              containerPort: 7433
            - name: direct
              containerPort: 8433
            - name: metrics
              containerPort: 9433
          # Half an hour, for loading the data.
          startupProbe:
            httpGet: &health
              path: /healthz
              port: metrics
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 900
          readinessProbe:
            httpGet: *health
            periodSeconds: 5
            timeoutSeconds: 5
          # Slow to give up, as a restart leaves its shards a replica short while it loads them.
          livenessProbe:
            httpGet: *health
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 12
          # The node derives its own memory limit from this one.
          resources:
            requests:
              cpu: "2"
              memory: 8Gi
            limits:
              memory: 8Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          # Whole folders, so that a Secret that changes is seen without a restart.
          volumeMounts:
            - name: data
              mountPath: /var/lib/tensortable
            - name: tmp
              mountPath: /tmp
            - name: tls
              mountPath: /secrets/tls
              readOnly: true
            - name: tokens
              mountPath: /secrets/tokens
              readOnly: true
            - name: etcd
              mountPath: /secrets/etcd
              readOnly: true
      volumes:
        - name: tmp
          emptyDir: {}
        - name: tls
          secret:
            secretName: tensortable-tls
            defaultMode: 0440
        - name: tokens
          secret:
            secretName: tensortable-tokens
            defaultMode: 0440
        - name: etcd
          secret:
            secretName: tensortable-etcd
            defaultMode: 0440
  # A volume may hold a shard's only replica, so scaling down must not delete it.
  persistentVolumeClaimRetentionPolicy:
    whenDeleted: Retain
    whenScaled: Retain
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 50Gi
