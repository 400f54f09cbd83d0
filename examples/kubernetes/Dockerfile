# Images for bench.yaml and train.yaml. From the top of the source:
#
#   docker build -f examples/kubernetes/Dockerfile --target bench -t nccl-diag-bench .
#   docker build -f examples/kubernetes/Dockerfile --target train -t nccl-diag-train .
#
# BASE is Debian 12 or Ubuntu 24.04 with the CUDA toolkit and NCCL 2.27 or later, headers included.
ARG BASE=nvidia/cuda:13.0.1-devel-ubuntu24.04

FROM ${BASE} AS bench
COPY . /src
RUN /src/scripts/setup build && \
    cmake -S /src -B /tmp/build -G Ninja -DNCCL_DIAG_TESTS=OFF && \
    cmake --build /tmp/build && \
    cmake --install /tmp/build --prefix /usr/local && \
    test -x /usr/local/libexec/nccl-diag/nccl-diag-bench && \
    rm -rf /tmp/build /var/lib/apt/lists/*

FROM bench AS train
RUN apt-get update && \
    apt-get install -y --no-install-recommends python3-venv && \
    rm -rf /var/lib/apt/lists/* && \
    python3 -m venv /opt/venv && \
    /opt/venv/bin/pip install --no-cache-dir numpy py-spy torch
ENV PATH=/opt/venv/bin:$PATH
COPY examples/train.py /app/train.py
