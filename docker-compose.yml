# Without TILETUNE_API_KEY the API makes a key, which `docker compose logs api` shows.
x-tiletune: &tiletune
  build: .
  init: true
  restart: unless-stopped
  volumes:
    - data:/data
  environment:
    TILETUNE_API_KEY: ${TILETUNE_API_KEY:-}
    TILETUNE_ALLOWED_HOSTS: api,${TILETUNE_ALLOWED_HOSTS:-} # other containers reach the API by its service's name
    HF_TOKEN: ${HF_TOKEN:-}

services:
  api:
    <<: *tiletune
    command: ["tiletune", "serve", "--host", "0.0.0.0", "--no-worker"]
    ports:
      - "127.0.0.1:${TILETUNE_PORT:-8000}:8000"
    healthcheck:
      test: ["CMD", "python", "-c", "import httpx; httpx.get('http://127.0.0.1:8000/health', trust_env=False).raise_for_status()"]
      interval: 30s
      start_period: 20s

  worker:
    <<: *tiletune
    command: ["tiletune", "worker"]
    stop_grace_period: 2m # to save the running job
    depends_on:
      api:
        condition: service_healthy

volumes:
  data:
