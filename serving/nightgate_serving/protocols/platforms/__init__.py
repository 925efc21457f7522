"""The routes that SageMaker, Vertex AI and MLflow expect of a container with one model."""
