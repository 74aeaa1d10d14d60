# FUSEREID_KEYS=me:admin:$(openssl rand -hex 24) docker compose up
services:
  fusereid:
    build:
      context: .
      args:
        DEVICE: cpu # For gpu, also add `gpus: all` to this service.
    environment:
      FUSEREID_KEYS: ${FUSEREID_KEYS:?set it to name:role:secret}
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - gallery:/data
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 40s

volumes:
  gallery:
