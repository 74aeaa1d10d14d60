# Two servers on a Redis Cluster of three primaries and three replicas. In earnest, each would have its own machine.
#
#   export REDIS_PASSWORD=$(openssl rand -hex 24) FUSEREID_KEYS=me:admin:$(openssl rand -hex 24)
#   docker compose -f compose.cluster.yaml up
x-redis: &redis
  image: redis:8.8
  command: >-
    redis-server --cluster-enabled yes --cluster-node-timeout 2000 --appendonly yes --appendfsync always --save ""
    --requirepass ${REDIS_PASSWORD:?} --masterauth ${REDIS_PASSWORD:?}
  restart: unless-stopped

services:
  redis-1:
    <<: *redis
    networks: {default: {ipv4_address: 172.28.0.11}}
    volumes: [redis-1:/data]
  redis-2:
    <<: *redis
    networks: {default: {ipv4_address: 172.28.0.12}}
    volumes: [redis-2:/data]
  redis-3:
    <<: *redis
    networks: {default: {ipv4_address: 172.28.0.13}}
    volumes: [redis-3:/data]
  redis-4:
    <<: *redis
    networks: {default: {ipv4_address: 172.28.0.14}}
    volumes: [redis-4:/data]
  redis-5:
    <<: *redis
    networks: {default: {ipv4_address: 172.28.0.15}}
    volumes: [redis-5:/data]
  redis-6:
    <<: *redis
    networks: {default: {ipv4_address: 172.28.0.16}}
    volumes: [redis-6:/data]

  join:
    image: redis:8.8
    depends_on: [redis-1, redis-2, redis-3, redis-4, redis-5, redis-6]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    command:
      - sh
      - -c
      - |
        until redis-cli -h redis-1 cluster info | grep -q cluster_state:ok; do
          redis-cli --cluster create $$(seq -f 172.28.0.1%g:6379 6) --cluster-replicas 1 --cluster-yes
          sleep 3
        done

  fusereid:
    build: .
    deploy:
      replicas: 2
    depends_on:
      join:
        condition: service_completed_successfully
    environment:
      FUSEREID_GALLERY: redis://:${REDIS_PASSWORD:?}@redis-1:6379
      FUSEREID_KEYS: ${FUSEREID_KEYS:?set it to name:role:secret}
    ports:
      - 127.0.0.1:8000-8001:8000
    restart: unless-stopped
    stop_grace_period: 40s

# Cluster nodes know each other by address, so theirs are fixed.
networks:
  default:
    ipam:
      config:
        - subnet: 172.28.0.0/24
          ip_range: 172.28.0.128/25

volumes:
  redis-1:
  redis-2:
  redis-3:
  redis-4:
  redis-5:
  redis-6:
