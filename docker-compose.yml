# Redis, a local S3, workers and `serve`, for trying outhaul out. docs/guide/docker.md shows how to use them.
name: outhaul

x-store: &store
  AWS_ACCESS_KEY_ID: outhaul-local
  AWS_SECRET_ACCESS_KEY: outhaul-local-secret
  AWS_REGION: us-east-1
  AWS_ENDPOINT_URL: http://s3:9000
  S3_ENDPOINT_URL: http://s3:9000 # s5cmd's name for it

x-s3-image: &s3-image
  context: .
  target: s3

services:
  redis:
    image: redis:7-alpine
    # An evicted lease would look like a dead worker. Nothing here needs saving: the ledger is the truth.
    command: [redis-server, --maxmemory, 256mb, --maxmemory-policy, noeviction, --save, ""]
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30

  s3:
    build: *s3-image
    command: [minio, server, data, --address, "0.0.0.0:9000", --quiet]
    environment:
      <<: *store
      MINIO_ROOT_USER: outhaul-local
      MINIO_ROOT_PASSWORD: outhaul-local-secret
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:${S3_PORT:-9000}:9000"]
    volumes: ["objects:/home/outhaul"]
    healthcheck:
      test: [CMD, s5cmd, --retry-count, "0", ls]
      interval: 2s
      retries: 30

  buckets:
    build: *s3-image
    command:
      - sh
      - -ec
      - for bucket in s3://work s3://results; do s5cmd ls | grep -q " $$bucket$$" || s5cmd mb $$bucket; done
    environment: *store
    depends_on:
      s3: { condition: service_healthy }

  worker:
    build: .
    command: [outhaul, worker, --allow, "s3://work/", --allow, "s3://results/"]
    environment: &outhaul
      <<: *store
      OUTHAUL_BROKER: redis://redis:6379/0
      # The host reaches this S3 by another URL. One name tells the head and the workers that it is one store.
      OUTHAUL_STORE_NAME: compose
    deploy:
      replicas: 2
    restart: unless-stopped
    depends_on: &broker-and-buckets
      redis: { condition: service_healthy }
      buckets: { condition: service_completed_successfully }

  serve:
    build:
      context: .
      args: { EXTRAS: serve }
    command: >-
      outhaul serve --state-url s3://work/outhaul/ --listen 0.0.0.0:8765
      --allow s3://work/ --allow s3://results/
    environment: *outhaul
    ports: ["127.0.0.1:${SERVE_PORT:-8765}:8765"]
    healthcheck:
      # The image has no curl.
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8765/healthz')"]
      interval: 5s
      retries: 12
    restart: unless-stopped
    depends_on: *broker-and-buckets

volumes:
  objects:
