# kubectl apply -k docker/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [storage.yaml, server.yaml, trainer.yaml]
configMapGenerator:
  - name: nightgate-job
    files: [job.toml]
# Push the images to your registry, and name them here.
images:
  - { name: nightgate-serving, newName: registry.example.com/nightgate-serving, newTag: 0.1.0 }
  - { name: nightgate-training, newName: registry.example.com/nightgate-training, newTag: 0.1.0 }
