apiVersion: apps/v1
kind: Deployment
metadata:
  name: nightgate-server
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: { app: nightgate-server }
  template:
    metadata:
      labels: { app: nightgate-server }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8501"
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 35 # The pause below, and the server's 25 s of draining.
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: server
          image: nightgate-serving
          args: [--workers=2, --public-metrics] # A scrape by annotation cannot send a token.
          env:
            - { name: MODEL_NAME, value: churn }
          envFrom: # NIGHTGATE_TOKEN and NIGHTGATE_WEBHOOK.
            - secretRef: { name: nightgate, optional: true }
          ports:
            - { name: grpc, containerPort: 8500 }
            - { name: http, containerPort: 8501 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            preStop: # Requests keep coming until every node has dropped this pod's address.
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: "2", memory: 1Gi }
            limits: { memory: 3Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: models, mountPath: /models } # Writable, so that replicas share verdicts.
            - { name: state, mountPath: /var/lib/nightgate }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: nightgate-models }
        - { name: state, emptyDir: {} }
        - { name: scratch, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: nightgate
spec:
  selector: { app: nightgate-server }
  ports:
    - { name: grpc, port: 8500, appProtocol: grpc }
    - { name: http, port: 8501 }
