# Pods on several nodes share both, so the storage class must be one such as NFS.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: nightgate-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 10Gi }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: nightgate-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 10Gi }
