# DATA is a folder with train.toml and its data. The containers run as OWNER, who can read the key.
#
#   seqfeed keygen deploy/docker/key
#   DATA=/path/to/job OWNER=$(id -u) docker compose -f deploy/docker/compose.yaml up --scale worker=4
name: seqfeed

x-common: &common
  build: {context: ../.., dockerfile: deploy/docker/Dockerfile}
  user: "${OWNER:?set OWNER to the user id that owns the key}"
  restart: unless-stopped
  secrets: [key]
  volumes:
    - "${DATA:?set DATA to the folder of train.toml}:/data:ro"
    - cache:/cache

services:
  coordinator:
    <<: *common
    command:
      - serve
      - /data/train.toml
      - --bind=tcp://0.0.0.0:5555
      - --workers=0
      - --key-file=/run/secrets/key
    ports: ["127.0.0.1:5555:5555"]
    healthcheck:
      test: [CMD, seqfeed, status, --key-file=/run/secrets/key]
      interval: 20s
      timeout: 15s

  worker:
    <<: *common
    command: [worker, "tcp://coordinator:5555", --workers=2, --key-file=/run/secrets/key]

secrets:
  key: {file: ./key}

volumes:
  cache:
