# The image of the workers and the three servers. Build from the repository's root:
#   docker build -f docker/Dockerfile --build-arg TORCH=cpu .     (or TORCH=cuda)
FROM python:3.11-slim-bookworm
ARG TORCH=cpu

RUN apt-get update \
 && apt-get install --yes --no-install-recommends git openssh-client \
 && rm -rf /var/lib/apt/lists/*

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
 && useradd --create-home --uid 1000 ocuflow \
 && install --directory --owner ocuflow --mode 700 /srv/records

USER ocuflow
WORKDIR /home/ocuflow
ENTRYPOINT ["sh"]
CMD ["/opt/ocuflow/docker/worker.sh", "cpu"]
