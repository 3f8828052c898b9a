# A fleet on one machine. Copy .env.example to .env first; docs/fleet.md has the steps.
name: memspool

x-memspool: &memspool
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

x-urls: &urls
  MEMSPOOL_DATABASE_URL: postgresql://memspool:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/memspool
  MEMSPOOL_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0

x-checks: &checks
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 30s

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: memspool
      POSTGRES_DB: memspool
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    command: [postgres, -c, max_connections=200]
    ports: ["127.0.0.1:${POSTGRES_PORT:-5432}:5432"]
    volumes: ["journal:/var/lib/postgresql/data"]
    healthcheck:
      <<: *checks
      # Over TCP, as the server that sets up a new volume listens on its socket only.
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, memspool, -d, memspool]

  redis:
    image: redis:7
    restart: unless-stopped
    user: redis
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    # Settings by stdin keep the password out of `ps`. Nothing is saved: the journal has it all.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        bind 0.0.0.0
        port 6379
        requirepass "$$REDISCLI_AUTH"
        save ""
        maxmemory 256mb
        maxmemory-policy volatile-lru
        END
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, "redis-cli -h 127.0.0.1 -p 6379 ping | grep -q PONG"]

  # It publishes no port, so `--scale worker=N` works.
  worker:
    <<: *memspool
    command: [worker, --all-profiles, --metrics-port, "9555"]
    user: ${HERMES_UID:-1000}:${HERMES_GID:-1000}
    environment:
      <<: *urls
      HOME: /tmp
    volumes:
      - type: bind
        source: ${HERMES_ROOT:?set it in .env}
        target: /hermes
        bind: {create_host_path: false}
      - models:/cache
    stop_grace_period: 15s
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1:9555'); c.request('GET', '/readyz'); r = c.getresponse(); print(r.read().decode()); exit(r.status != 200)"]

  # It has no home, and so no provider's key. Prometheus scrapes the whole fleet at its /metrics.
  flower:
    <<: *memspool
    command: [flower, --address, 0.0.0.0, --port, "5555"]
    environment:
      <<: *urls
      MEMSPOOL_FLOWER_PASSWORD: ${MEMSPOOL_FLOWER_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:${FLOWER_PORT:-5555}:5555"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1:5555'); c.request('GET', '/healthcheck'); exit(c.getresponse().status != 200)"]

  # The HTTP API, with COMPOSE_PROFILES=api. It has no provider's key, and follows the workers'
  # provider. Its volume holds the writes that it accepts while PostgreSQL is out of reach.
  api:
    <<: *memspool
    profiles: [api]
    command: [serve, --address, 0.0.0.0, --port, "8765"]
    environment:
      <<: *urls
      MEMSPOOL_API_TOKEN: ${MEMSPOOL_API_TOKEN:-}
    ports: ["127.0.0.1:${API_PORT:-8765}:8765"]
    volumes: ["spool:/hermes"]
    stop_grace_period: 20s
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1:8765'); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]

volumes:
  journal:
  spool:
  models:
