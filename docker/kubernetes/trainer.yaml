# For more workers, raise `completions` and `parallelism`, and add their addresses below.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightgate-trainer
spec:
  schedule: "30 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 21600
  jobTemplate:
    spec:
      completionMode: Indexed
      completions: 2
      parallelism: 2
      activeDeadlineSeconds: 21600
      backoffLimit: 6 # A lost worker ends them all, and their replacements resume.
      podFailurePolicy:
        rules: # Bad input and a refusal would only happen again.
          - action: FailJob
            onExitCodes: { operator: In, values: [2, 3] }
      template:
        metadata:
          labels: { app: nightgate-trainer }
        spec:
          restartPolicy: Never
          subdomain: nightgate-trainer
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: trainer
              image: nightgate-training
              args:
                - --config=/config/job.toml
                - --job_name=worker
                - --task_index=$(INDEX)
                - --worker_hosts=$(JOB)-0.nightgate-trainer:2222,$(JOB)-1.nightgate-trainer:2222
              env:
                - name: JOB
                  valueFrom:
                    fieldRef: { fieldPath: "metadata.labels['batch.kubernetes.io/job-name']" }
                - name: INDEX
                  valueFrom:
                    fieldRef:
                      fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
              resources:
                requests: { cpu: "1", memory: 2Gi }
                limits: { memory: 4Gi }
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: { drop: [ALL] }
              volumeMounts:
                - { name: models, mountPath: /models }
                - { name: data, mountPath: /data, readOnly: true }
                - { name: config, mountPath: /config }
                - { name: scratch, mountPath: /tmp }
          volumes:
            - name: models
              persistentVolumeClaim: { claimName: nightgate-models }
            - name: data
              persistentVolumeClaim: { claimName: nightgate-data }
            - name: config
              configMap: { name: nightgate-job }
            - { name: scratch, emptyDir: {} }
---
# Gives each worker its name in DNS.
apiVersion: v1
kind: Service
metadata:
  name: nightgate-trainer
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: nightgate-trainer }
---
# A worker's port has no authentication, so only other workers may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: nightgate-trainer
spec:
  podSelector:
    matchLabels: { app: nightgate-trainer }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app: nightgate-trainer }
