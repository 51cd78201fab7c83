# docker compose up                    the proxy, in front of the API
# docker compose --profile agent up    and an example agent beside it; needs ANTHROPIC_API_KEY
# docker compose --profile demo up     that agent and a proxy in front of the simulator; needs no key
# docker compose --profile team up     two replicas on PostgreSQL; needs POSTGRES_PASSWORD
name: compact-proxy

x-proxy: &proxy
  build: .
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  stop_grace_period: 10m # replies under way get to finish

x-settings: &settings # taken from your shell or .env, where set
  COMPACT_PROXY_UPSTREAM:
  COMPACT_PROXY_ADMIN_TOKEN:
  COMPACT_PROXY_READ_TOKEN:
  COMPACT_PROXY_ARCHIVE:
  COMPACT_PROXY_RETENTION_DAYS:
  COMPACT_PROXY_RETENTION_MB:
  COMPACT_PROXY_PRESET:
  COMPACT_PROXY_BUDGET_TOKENS:
  COMPACT_PROXY_ADD_CACHE_MARKERS:
  COMPACT_PROXY_KEEP_WARM:
  COMPACT_PROXY_TENANT_BY:

x-agent: &agent
  build: { context: ., dockerfile: docker/agent.Dockerfile }

x-replica: &replica
  <<: *proxy
  profiles: [team]
  environment:
    <<: *settings
    COMPACT_PROXY_DATABASE_URL: postgresql://compact@postgres/compact
    PGPASSWORD: ${POSTGRES_PASSWORD:-} # apart from the URL, where it would need escaping
  volumes: [team-token:/data] # so that both take the same admin token
  depends_on:
    postgres: { condition: service_healthy }

services:
  proxy:
    <<: *proxy
    profiles: ["", agent] # "" is when no profile is named, so that demo and team do not start it
    environment: *settings
    ports: ["127.0.0.1:8484:8484"]
    volumes: [data:/data]

  agent:
    <<: *agent
    profiles: [agent]
    environment:
      ANTHROPIC_BASE_URL: http://proxy:8484
      ANTHROPIC_API_KEY:
      ANTHROPIC_MODEL:
    depends_on:
      proxy: { condition: service_healthy }

  # The demo takes nothing from your shell, so neither your key nor your upstream can end up in it.
  simulator:
    build: .
    profiles: [demo]
    entrypoint: [python, -m, proxy.simulator]
    command: [--host, 0.0.0.0, --calls, "30"]
    networks: [offline]
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8485))"]

  demo-proxy:
    <<: *proxy
    profiles: [demo]
    restart: "no"
    environment:
      COMPACT_PROXY_UPSTREAM: http://simulator:8485
      COMPACT_PROXY_BUDGET_TOKENS: "30000"
    ports: ["127.0.0.1:8484:8484"]
    networks: [offline, default] # a port cannot be published from an internal network
    depends_on:
      simulator: { condition: service_healthy }

  demo-agent:
    <<: *agent
    profiles: [demo]
    environment:
      ANTHROPIC_BASE_URL: http://demo-proxy:8484
      ANTHROPIC_API_KEY: demo
    networks: [offline]
    depends_on:
      demo-proxy: { condition: service_healthy }

  replica-1:
    <<: *replica
    ports: ["127.0.0.1:8484:8484"]

  replica-2:
    <<: *replica
    ports: ["127.0.0.1:8485:8484"]

  postgres:
    image: postgres:15
    profiles: [team]
    restart: unless-stopped
    environment:
      POSTGRES_USER: compact
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-} # it will not start without one
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      # By TCP: while it makes its database it already answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, compact]
      interval: 5s
      retries: 12

networks:
  offline:
    internal: true

volumes:
  data:
  team-token:
  postgres:
