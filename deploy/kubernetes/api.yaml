apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: api }
  template:
    metadata:
      labels: { app.kubernetes.io/component: api }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8000" }
    spec:
      enableServiceLinks: false # their variables could pass for CLIPSHIFT_* settings
      terminationGracePeriodSeconds: 60
      securityContext: { runAsNonRoot: true, fsGroup: 10001 }
      containers:
        - name: api
          image: clipshift-api
          args: [api]
          ports: [{ name: http, containerPort: 8000 }]
          envFrom:
            - configMapRef: { name: clipshift }
            - secretRef: { name: clipshift }
          env:
            - { name: CLIPSHIFT_REDIS_URL, value: "redis://queue:6379" }
            - { name: CLIPSHIFT_STORE_URL, value: "redis://store:6379" }
            - { name: CLIPSHIFT_REDIS_PASSWORD, value: "$(REDIS_PASSWORD)" }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          livenessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { path: /readyz, port: http }, timeoutSeconds: 5 }
          lifecycle:
            preStop: { exec: { command: [sleep, "5"] } } # until the Service has dropped this pod
          resources:
            requests: { cpu: "2", memory: 1Gi }
            limits: { memory: 4Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: api
spec:
  selector: { app.kubernetes.io/component: api }
  ports: [{ name: http, port: 80, targetPort: http }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/component: api }
