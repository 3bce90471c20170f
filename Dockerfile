# CPU:  docker build -t clipshift .
# CUDA: docker build -t clipshift:cuda --build-arg TORCH=cuda .
ARG TORCH=cpu

FROM python:3.14-slim AS base
ENV PATH=/opt/clipshift/bin:$PATH PIP_NO_CACHE_DIR=1

FROM base AS torch-cpu
RUN python -m venv /opt/clipshift \
    && pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu

# The default build of torch brings its CUDA libraries, so the host needs only a driver:
# 580 or later, for CUDA 13.
FROM base AS torch-cuda
RUN python -m venv /opt/clipshift && pip install torch torchvision

FROM torch-${TORCH} AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY adapters adapters
COPY clipshift clipshift
COPY service service
RUN pip install '.[transformers]'

FROM base AS runtime-cpu

# Some of torch's CUDA kernels run through Triton, which compiles a C launcher at their first use.
FROM base AS runtime-cuda
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

FROM runtime-${TORCH}
COPY --from=build /opt/clipshift /opt/clipshift
RUN useradd --uid 10001 --create-home clipshift && install -d -o clipshift /data /cache
USER 10001
ENV CLIPSHIFT_DATA_DIR=/data CLIPSHIFT_CACHE_DIR=/cache/clipshift HF_HOME=/cache/huggingface
EXPOSE 8000
ENTRYPOINT ["clipshift"]
CMD ["serve", "--host", "0.0.0.0"]
