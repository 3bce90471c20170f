# The queue holds pixels, so it never writes to disk.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: queue
spec:
  serviceName: queue
  selector:
    matchLabels: { app.kubernetes.io/component: queue }
  template:
    metadata:
      labels: { app.kubernetes.io/component: queue }
    spec:
      securityContext: { runAsNonRoot: true, runAsUser: 999, fsGroup: 999 }
      containers:
        - name: redis
          image: redis:7.4-alpine
          args: [--requirepass, "$(REDISCLI_AUTH)", --save, "", --maxmemory, 2gb]
          env:
            - name: REDISCLI_AUTH
              valueFrom: { secretKeyRef: { name: clipshift, key: REDIS_PASSWORD } }
          readinessProbe: { exec: { command: [redis-cli, -e, ping] } }
          resources: { requests: { cpu: "1", memory: 3Gi } }
---
apiVersion: v1
kind: Service
metadata:
  name: queue
spec:
  selector: { app.kubernetes.io/component: queue }
  ports: [{ name: redis, port: 6379 }]
---
# The store holds tasks. A write is on disk before it is acknowledged.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: store
spec:
  serviceName: store
  selector:
    matchLabels: { app.kubernetes.io/component: store }
  template:
    metadata:
      labels: { app.kubernetes.io/component: store }
    spec:
      securityContext: { runAsNonRoot: true, runAsUser: 999, fsGroup: 999 }
      containers:
        - name: redis
          image: redis:7.4-alpine
          args: [--requirepass, "$(REDISCLI_AUTH)", --save, "", --maxmemory, 4gb,
                 --appendonly, "yes", --appendfsync, always]
          env:
            - name: REDISCLI_AUTH
              valueFrom: { secretKeyRef: { name: clipshift, key: REDIS_PASSWORD } }
          readinessProbe: { exec: { command: [redis-cli, -e, ping] } }
          resources: { requests: { cpu: "1", memory: 6Gi } }
          volumeMounts: [{ name: data, mountPath: /data }]
  volumeClaimTemplates:
    - metadata: { name: data }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 20Gi } } }
---
apiVersion: v1
kind: Service
metadata:
  name: store
spec:
  selector: { app.kubernetes.io/component: store }
  ports: [{ name: redis, port: 6379 }]
