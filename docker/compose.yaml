# A whole Digital Slide Archive with the plugins. See docs/docker.md.
#   HISTOLOOP_ADMIN_PASSWORD=... docker compose -f docker/compose.yaml up --build --wait
name: histoloop

x-image: &image histoloop:0.1.0

x-server: &server
  build:
    context: ..
    dockerfile: docker/server.Dockerfile
  init: true
  restart: unless-stopped

x-broker: &broker
  GIRDER_WORKER_BROKER: redis://redis/0
  GIRDER_WORKER_BACKEND: redis://redis/0

# The worker gives Docker paths in this folder, so it must have the same path inside and outside.
x-scratch: &scratch ${HISTOLOOP_SCRATCH:-/var/lib/histoloop-scratch}

services:
  # This only builds the image and sees that it answers. The worker starts the jobs' containers.
  plugins:
    image: *image
    pull_policy: never
    build:
      context: ..
      args:
        DEVICE: ${HISTOLOOP_DEVICE:-cpu}
        TORCH_INDEX: ${HISTOLOOP_TORCH_INDEX:-}
        NETWORKS: ${HISTOLOOP_NETWORKS:-small}
    command: [--list_cli]
    network_mode: none

  mongodb:
    image: mongo:8
    restart: unless-stopped
    # Left alone, MongoDB takes half of the memory, which the jobs need.
    command: [mongod, --quiet, --wiredTigerCacheSizeGB, "1"]
    networks: [stores]
    volumes:
      - database:/data/db
    healthcheck:
      test: [CMD, bash, -c, ": < /dev/tcp/mongodb/27017"]
      interval: 5s
      start_period: 2m

  redis:
    image: redis:8
    restart: unless-stopped
    # Waiting jobs survive a restart.
    command: [redis-server, --appendonly, "yes"]
    networks: [stores]
    volumes:
      - queue:/data
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 5s
      start_period: 1m

  girder:
    <<: *server
    environment:
      <<: *broker
      GIRDER_MONGO_URI: mongodb://mongodb/girder
      # Without it, a job could not keep raters' sheets from each other.
      GIRDER_WORKER_JOB_GC_SCOPE: core.data.own
      HISTOLOOP_ADMIN_PASSWORD: ${HISTOLOOP_ADMIN_PASSWORD:?choose a password for the user admin}
      HISTOLOOP_API_URL: http://girder:8080/api/v1
      HISTOLOOP_FILES: /files
      HISTOLOOP_IMAGE: *image
      HISTOLOOP_LISTEN: 0.0.0.0
    networks: [default, stores]
    ports:
      - ${HISTOLOOP_ADDRESS:-127.0.0.1}:${HISTOLOOP_PORT:-8080}:8080
    volumes:
      - files:/files
      # To import an image, Girder runs it and reads its plugins' descriptions.
      - /var/run/docker.sock:/var/run/docker.sock
    depends_on:
      mongodb: {condition: service_healthy}
      redis: {condition: service_healthy}
      # Jobs name the image by its digest if it has one, so a new build must be imported.
      plugins: {condition: service_completed_successfully, restart: true}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import http.client as h; c = h.HTTPConnection("127.0.0.1", 8080);
          c.request("GET", "/api/v1/system/version"); exit(c.getresponse().status != 200)
      interval: 10s
      start_period: 5m

  worker:
    <<: *server
    # Redis hands out a job again if it has waited inside a worker for an hour.
    command: [python, -m, girder_worker, --disable-prefetch, "--concurrency=${HISTOLOOP_JOBS:-1}"]
    environment:
      <<: *broker
      C_FORCE_ROOT: "1"
      TMPDIR: *scratch
      # Jobs reach Girder there, but neither database. They would otherwise share this network.
      # Every image gets the mounts, whoever runs it, so there are none unless they are asked for.
      GIRDER_WORKER_DOCKER_RUN_OPTIONS: >-
        {"network": "${COMPOSE_PROJECT_NAME}_default",
        "volumes": ${HISTOLOOP_JOB_MOUNTS:-[]}, "environment":
        {"HISTOLOOP_API_URL": "http://girder:8080/api/v1", "HISTOLOOP_FILES": "/files",
        "HISTOLOOP_SITE": "${HISTOLOOP_SITE:-http://127.0.0.1:${HISTOLOOP_PORT:-8080}}"}}
    networks: [stores]
    volumes:
      - /var/run/docker.sock:/var/run/docker.sock
      - {type: bind, source: *scratch, target: *scratch, bind: {create_host_path: true}}
    depends_on:
      girder: {condition: service_healthy}

networks:
  default:
  stores:
    internal: true

volumes:
  database:
  files:
  queue:
