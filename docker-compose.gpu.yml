# Gives the edges the host's NVIDIA GPUs: docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
services:
  edge:
    environment:
      PROTOFED_EXPECT_GPU: "true"  # so that an edge which cannot use one says why
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
