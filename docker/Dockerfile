# The image of the workers and the three servers. Build from the repository's root:
#   docker build -f docker/Dockerfile --build-arg TORCH=cpu .     (or TORCH=cuda)
FROM python:3.11-slim-bookworm
ARG TORCH=cpu

# On a GPU, PyTorch builds some kernels with Triton, which needs a C compiler.
# A repository that is mounted from the host may be another user's.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends git openssh-client $([ "$TORCH" = cpu ] || echo gcc libc6-dev) \
 && rm -rf /var/lib/apt/lists/* \
 && git config --system safe.directory '*'

# The base image has no bytecode, and our user cannot write any, so every stage would compile the standard library.
RUN python -m compileall -q -x '/(tests?|site-packages)/' /usr/local/lib/python3.*

# The locked PyTorch is the CUDA build. The CPU image takes the same version without NVIDIA's libraries.
COPY requirements.lock /tmp/
RUN if [ "$TORCH" = cpu ]; then \
      grep -E '^torch(vision)?==' /tmp/requirements.lock > /tmp/torch.lock \
      && pip install --no-cache-dir --no-deps --index-url https://download.pytorch.org/whl/cpu -r /tmp/torch.lock \
      && sed -i -E '/^(nvidia-|cuda-|triton==)/d' /tmp/requirements.lock; \
    fi \
 && pip install --no-cache-dir --no-deps -r /tmp/requirements.lock

COPY . /opt/ocuflow
RUN pip install --no-cache-dir --no-deps --no-build-isolation /opt/ocuflow \
 && chmod -R a+rX /opt/ocuflow \
 && useradd --create-home --uid 1000 ocuflow \
 && install --directory --owner ocuflow --mode 700 /srv/records

USER ocuflow
WORKDIR /home/ocuflow
ENTRYPOINT ["sh"]
CMD ["/opt/ocuflow/docker/worker.sh", "cpu"]
