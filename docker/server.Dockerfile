# Girder with HistomicsUI, and its worker, for compose.yaml.
FROM python:3.11-slim-bookworm
WORKDIR /opt/server

COPY plugins/histoloop/server/inside/requirements.txt plugins/histoloop/server/inside/build_viewer.py ./
RUN pip install --no-cache-dir -r requirements.txt

# Only the build of the viewer needs Node.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends npm \
    && python build_viewer.py \
    && apt-get purge --yes --autoremove npm \
    && rm -rf /var/lib/apt/lists/* /root/.npm

# At its usual level, the worker writes each job's command line, with its token, into the job's log.
RUN printf '[logging]\nlevel=warning\n' \
    > /usr/local/lib/python3.11/site-packages/girder_worker/worker.local.cfg

COPY plugins/histoloop/server/inside/prepare.py plugins/histoloop/server/inside/run_girder.py \
    plugins/histoloop/server/inside/tell_paths.py docker/start_girder.py ./
ENV LARGE_IMAGE_CACHE_BACKEND=python PYTHONUNBUFFERED=1
CMD ["python", "/opt/server/start_girder.py"]
