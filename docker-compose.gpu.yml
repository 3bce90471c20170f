# `make up GPU=1`. The host needs NVIDIA's driver 580 or later, and its Container Toolkit.
services:
  worker:
    build:
      context: .
      args: { TORCH: cuda }
    environment:
      CLIPSHIFT_DEVICE: cuda
      CLIPSHIFT_BATCH_SIZE: "128"
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]
