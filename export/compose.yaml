# Serves the versions under export/models/recommender:
#   tfrec export model.keras export/models/recommender
#   docker compose -f export/compose.yaml up
services:
  serving:
    image: tensorflow/serving:${SERVING_VERSION:-latest}
    # The server checks nobody's identity, and its answers tell what each user has seen.
    ports:
      - "127.0.0.1:8500:8500" # gRPC
      - "127.0.0.1:8501:8501" # REST
    volumes:
      - ./models:/models:ro
      - ./models.config:/config/models.config:ro
      - ./batching.config:/config/batching.config:ro
    command:
      - --model_config_file=/config/models.config
      - --enable_batching=true
      - --batching_parameters_file=/config/batching.config
