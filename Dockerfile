FROM python:3.14-slim AS build
ARG MODEL
ENV PATH=/opt/tercet/bin:$PATH XDG_CACHE_HOME=/opt/cache HF_HOME=/tmp/hub PIP_NO_CACHE_DIR=1
WORKDIR /source
COPY constraints.txt ./
# PyPI's own torch brings gigabytes of CUDA. It is needed only to export the model.
RUN python -m venv /opt/tercet \
    && pip install -c constraints.txt --no-deps --index-url https://download.pytorch.org/whl/cpu torch
COPY . .
# Fetching fills the cache. The second model is the default of version 0.1.0, which stored notes may still use.
RUN pip install -c constraints.txt ".[server]" \
    && TERCET_MODEL="$MODEL" tercet model fetch /tmp/model \
    && tercet model fetch /tmp/former --model sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2 \
    && chmod -R a+rX /opt/cache \
    && pip uninstall -y torch

FROM python:3.14-slim
ARG MODEL
RUN useradd --uid 10001 --create-home tercet && install -d -o tercet -m 700 /data
COPY --from=build /opt /opt
ENV PATH=/opt/tercet/bin:$PATH \
    TERCET_DATA=/data \
    TERCET_MODEL=$MODEL \
    XDG_CACHE_HOME=/opt/cache \
    TERCET_HOST=0.0.0.0 \
    TERCET_METRICS_PORT=7412
USER 10001
VOLUME /data
EXPOSE 7411 7412
HEALTHCHECK --interval=10s --start-period=60s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:7412/ready', timeout=3)"]
# It listens beyond loopback, so it starts only with --tls-cert and --tls-key, or --allow-plaintext.
ENTRYPOINT ["tercet"]
CMD ["serve"]
