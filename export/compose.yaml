# Serves the versions under export/models/recommender:
#   tfrec export model.keras export/models/recommender
#   docker compose -f export/compose.yaml up
services:
  serving:
    image: tensorflow/serving:${SERVING_VERSION:-2.21.0}
    # The server checks nobody's identity, and its answers tell what each user has seen.
    ports:
      - "127.0.0.1:8500:8500" # gRPC
      - "127.0.0.1:8501:8501" # REST
    volumes:
      - ./models:/models:ro
      - ./models.config:/config/models.config:ro
    # Batching stays off: it fails a merged batch if one request has an empty list, and refuses a
    # request with more rows than a batch. See docs/serving.md.
    command:
      - --model_config_file=/config/models.config
