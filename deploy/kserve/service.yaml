apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: churn
spec:
  predictor:
    model:
      runtime: nightgate
      modelFormat: { name: tensorflow }
      protocolVersion: v2
      storageUri: pvc://nightgate-models/churn
