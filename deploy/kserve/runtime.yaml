# Lets an InferenceService in this namespace name `runtime: nightgate`. See docs/kserve.md.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: nightgate
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  # Neither is selected automatically, so services that use another runtime stay as they are.
  supportedModelFormats:
    - { name: tensorflow, version: "1" }
    - { name: tensorflow, version: "2" }
  protocolVersions: [v1, v2, grpc-v1, grpc-v2]
  containers:
    - name: kserve-container
      image: registry.example.com/nightgate-serving
      command: [/usr/bin/tensorflow_model_server]
      args:
        - --model_name={{.Name}}
        - --model_base_path=/mnt/models
        - --port=9000
        - --rest_api_port=8080
        - --public-metrics
      env:
        # The model's mount is read-only, so verdicts go here. Any user can write to it.
        - { name: XDG_STATE_HOME, value: /tmp }
      # KServe's own probe only opens the port, which is open before a model has been checked.
      readinessProbe:
        httpGet: { path: /v2/health/ready, port: 8080 }
        periodSeconds: 2
        timeoutSeconds: 2
      resources:
        requests: { cpu: "1", memory: 1Gi }
        limits: { cpu: "1", memory: 2Gi }
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
