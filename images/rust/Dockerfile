# The base image with rustc and cargo
ARG BASE=veridiff/base
FROM $BASE
# The -web packages are the recent toolchain that Debian keeps for building its browsers.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends cargo-web libssl-dev rustc-web \
 && rm -rf /var/lib/apt/lists/*
