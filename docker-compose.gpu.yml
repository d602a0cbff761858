# Gives the edges the host's NVIDIA GPUs: docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
services:
  edge:
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
