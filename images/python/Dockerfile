# The base image with Python, pip and pytest
ARG BASE=veridiff/base
FROM $BASE
# Debian's own Python refuses `pip install`, so a virtual environment comes first on PATH.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      python3 python3-dev python3-pytest python3-venv python3-wheel \
 && rm -rf /var/lib/apt/lists/* \
 && python3 -m venv --system-site-packages /opt/venv \
 && sed '1s|.*|#!/opt/venv/bin/python|' /usr/bin/pytest > /opt/venv/bin/pytest \
 && chmod +x /opt/venv/bin/pytest
ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
