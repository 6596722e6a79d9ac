# Two replicas on PostgreSQL and a Chroma server. See docs/operations.md.
name: tercet

x-replica: &replica
  build: .
  restart: unless-stopped
  stop_grace_period: 30s
  networks: [default, storage]
  environment:
    TERCET_DATABASE: postgresql://tercet@postgresql/tercet
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
    TERCET_CHROMA: http://chroma:8000
    # The ports are published on loopback only. Before you widen them, set TERCET_TLS_CERT and TERCET_TLS_KEY instead.
    TERCET_ALLOW_PLAINTEXT: "true"

services:
  first:
    <<: *replica
    ports: ["127.0.0.1:7411:7411"]
    volumes: ["first:/data"]
    depends_on:
      postgresql: { condition: service_healthy }
      chroma: { condition: service_started }

  second:
    <<: *replica
    ports: ["127.0.0.1:7421:7411"]
    volumes: ["second:/data"]
    depends_on:
      first: { condition: service_healthy } # so that admin.token is always in the first one's folder

  postgresql:
    image: postgres:15
    restart: unless-stopped
    networks: [storage]
    environment:
      POSTGRES_USER: tercet
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
    volumes: ["postgresql:/var/lib/postgresql/data"]
    healthcheck:
      test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-U", "tercet"]
      interval: 2s
      retries: 30

  chroma:
    image: chromadb/chroma:1.5.9
    restart: unless-stopped
    networks: [storage]
    volumes: ["chroma:/data"]

networks:
  storage:
    internal: true # Chroma has no authentication

volumes:
  first:
  second:
  postgresql:
  chroma:
