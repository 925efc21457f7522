# DATA=/path/to/tables LABEL=churned docker compose -f docker/compose.yaml up --build
name: nightgate

x-confined: &confined
  restart: unless-stopped
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  server:
    <<: *confined
    image: nightgate-serving
    build: { context: .., dockerfile: docker/Dockerfile, target: serving }
    environment:
      MODEL_NAME: ${MODEL_NAME:-model}
      NIGHTGATE_TOKEN:
      NIGHTGATE_WEBHOOK:
    # Only this machine can call. Set NIGHTGATE_TOKEN before you widen that.
    ports: ["127.0.0.1:8500:8500", "127.0.0.1:8501:8501"]
    volumes: ["models:/models", "state:/var/lib/nightgate"]
    tmpfs: [/tmp]
    stop_grace_period: 30s

  trainer:
    <<: *confined
    image: nightgate-training
    build: { context: .., dockerfile: docker/Dockerfile, target: training }
    command:
      - /data
      - --label=${LABEL:?Set LABEL to the column to predict}
      - --export=/models/${MODEL_NAME:-model}
      - --workers=2
    environment:
      TRAIN_AT: ${TRAIN_AT:-02:30}
    volumes:
      - models:/models
      - type: bind
        source: ${DATA:?Set DATA to the absolute path of a directory of tables}
        target: /data
        read_only: true
    tmpfs: [/tmp]

volumes:
  models:
  state:
