FROM python:3.11-slim-bookworm

# torch on Linux includes CUDA, so one image serves processors and GPUs (docker run --gpus all).
COPY setup.cfg pyproject.toml README.md LICENSE /opt/histoloop/
COPY plugins /opt/histoloop/plugins
RUN pip install --no-cache-dir /opt/histoloop

# With the default network's ImageNet weights inside, training needs no internet.
COPY docker/fetch_weights.py /opt/histoloop/
RUN python /opt/histoloop/fetch_weights.py /opt/weights
ENV HISTOLOOP_WEIGHTS=/opt/weights

# Libraries look these up, and `docker run -u` gives a user that the image does not know.
ENV USER=histoloop HOME=/tmp
WORKDIR /data
ENTRYPOINT ["histoloop"]
CMD ["--help"]
