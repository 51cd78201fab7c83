# The proxy as a sidecar, which only its own pod can reach. Needs Kubernetes 1.29 or later.
# Name your own images, then: kubectl create secret generic anthropic --from-literal=api-key=...
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: compact-proxy
spec:
  accessModes: [ReadWriteOnce] # SQLite takes one pod at a time. For several, set COMPACT_PROXY_DATABASE_URL.
  resources:
    requests: { storage: 5Gi }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: agent
spec:
  backoffLimit: 0
  template:
    metadata:
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      restartPolicy: Never
      # A Service named compact-proxy would set COMPACT_PROXY_PORT to tcp://..., which the proxy reads as its port.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 600 # replies under way get to finish
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        - name: compact-proxy
          image: registry.example.com/compact-proxy:0.2.0
          restartPolicy: Always # makes it a sidecar: up before the agent starts, and stopped after it ends
          env:
            - { name: COMPACT_PROXY_HOST, value: 127.0.0.1 }
            - { name: COMPACT_PROXY_PORT, value: "8484" } # wins over a Service's, should you need the links
            - { name: COMPACT_PROXY_LOG_JSON, value: "true" }
            - { name: COMPACT_PROXY_METRICS_PORT, value: "9464" } # it serves the metrics alone, to the cluster
          ports:
            - { name: metrics, containerPort: 9464 }
          # By command, since the kubelet's HTTP probes cannot reach the pod's loopback.
          startupProbe:
            exec: { command: [python, /opt/healthcheck.py] }
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            exec: { command: [python, /opt/healthcheck.py] }
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 300Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
      containers:
        - name: agent
          image: registry.example.com/agent:0.1.0 # docker/agent.Dockerfile builds an example
          env:
            - { name: ANTHROPIC_BASE_URL, value: "http://127.0.0.1:8484" }
            - name: ANTHROPIC_API_KEY
              valueFrom:
                secretKeyRef: { name: anthropic, key: api-key }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      volumes:
        - name: data
          persistentVolumeClaim: { claimName: compact-proxy }
