# Debian with git, a C toolchain and the shell tools that agents reach for
ARG BASE=debian:bookworm-slim
FROM $BASE
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      bash build-essential ca-certificates curl diffutils file git jq less patch pkg-config procps \
      ripgrep unzip xz-utils \
 && rm -rf /var/lib/apt/lists/*
ENV LANG=C.UTF-8
WORKDIR /workspace
