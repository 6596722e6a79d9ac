FROM python:3.11-slim-bookworm AS build
ARG MODEL=sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
ENV PATH=/opt/tercet/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /source
COPY constraints.txt ./
# PyPI's own torch brings gigabytes of CUDA. It is needed only to export the model.
RUN python -m venv /opt/tercet \
    && pip install -c constraints.txt --no-deps --index-url https://download.pytorch.org/whl/cpu torch
COPY . .
RUN pip install -c constraints.txt ".[server]" \
    && tercet model fetch /opt/model --model "$MODEL" \
    && chmod -R a+rX /opt/model \
    && pip uninstall -y torch

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --create-home tercet && install -d -o tercet -m 700 /data
COPY --from=build /opt /opt
ENV PATH=/opt/tercet/bin:$PATH \
    TERCET_DATA=/data \
    TERCET_MODEL=/opt/model \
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
