# docker build -t fusereid .                              for CPUs
# docker build -t fusereid --build-arg DEVICE=gpu .       for NVIDIA GPUs; the wheels bring their own CUDA libraries
FROM python:3.14-slim AS build
ARG DEVICE=cpu
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY models models
COPY server server
COPY clients clients
COPY training training
RUN python -m venv /opt/fusereid && /opt/fusereid/bin/pip install --no-cache-dir ".[${DEVICE},redis]"

FROM python:3.14-slim
COPY --from=build /opt/fusereid /opt/fusereid
RUN useradd --uid 10001 --no-create-home fusereid && install -d -o fusereid -m 700 /data
USER 10001
WORKDIR /data
VOLUME /data
# The server refuses to listen here until it is given FUSEREID_KEYS.
ENV PATH=/opt/fusereid/bin:$PATH FUSEREID_HOST=0.0.0.0 FUSEREID_PORT=8000 FUSEREID_GALLERY=/data/gallery
EXPOSE 8000
HEALTHCHECK --start-period=2m CMD ["python", "-c", "import os, http.client as h; c = h.HTTPConnection('127.0.0.1', os.environ['FUSEREID_PORT']); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["fusereid"]
CMD ["serve"]
