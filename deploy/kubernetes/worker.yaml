apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  replicas: 2
  strategy: # an old pod frees its GPU first, since there may be no spare one
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
  selector:
    matchLabels: { app.kubernetes.io/component: worker }
  template:
    metadata:
      labels: { app.kubernetes.io/component: worker }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9101" }
    spec:
      enableServiceLinks: false # their variables could pass for CLIPSHIFT_* settings
      terminationGracePeriodSeconds: 60
      securityContext: { runAsNonRoot: true, fsGroup: 10001 }
      containers:
        - name: worker
          image: clipshift-worker
          args: [worker]
          ports: [{ name: http, containerPort: 9101 }]
          envFrom:
            - configMapRef: { name: clipshift }
            - secretRef: { name: clipshift }
          env:
            - { name: CLIPSHIFT_REDIS_URL, value: "redis://queue:6379" }
            - { name: CLIPSHIFT_STORE_URL, value: "redis://store:6379" }
            - { name: CLIPSHIFT_REDIS_PASSWORD, value: "$(REDIS_PASSWORD)" }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          livenessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 5 }
          startupProbe: { httpGet: { path: /healthz, port: http }, failureThreshold: 90 }
          resources:
            requests: { cpu: "2", memory: 6Gi }
            limits: { memory: 8Gi, nvidia.com/gpu: 1 }
          volumeMounts: [{ name: models, mountPath: /cache }]
      volumes: [{ name: models, emptyDir: {} }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/component: worker }
