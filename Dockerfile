# Any image with useradd, Python 3.11 or later and pip 22.3 or later.
ARG BASE_IMAGE=python:3.11-slim-bookworm

# All that stays the same when the source changes. Settings come first, as the classic builder
# walks every file of the image at each step.
FROM ${BASE_IMAGE} AS runtime
# The server refuses this address until it is given TLS and tokens, or TENSORTABLE_INSECURE=1.
ENV PATH=/opt/tensortable/bin:$PATH \
    TENSORTABLE_LISTEN=0.0.0.0:7433 \
    TENSORTABLE_METRICS_LISTEN=127.0.0.1:9433 \
    TENSORTABLE_DATA_DIR=/var/lib/tensortable
EXPOSE 7433
HEALTHCHECK --interval=5s --timeout=5s --start-period=5m \
    CMD ["python", "-S", "/opt/tensortable/healthcheck.py"]
ENTRYPOINT ["tensortable"]
CMD ["serve"]
ARG EXTRAS=server,files
COPY pyproject.toml requirements/constraints.txt deploy/list_requirements.py /opt/requirements/
# Only root can write bytecode here, and slim images lack the standard library's. Without it, every
# command and every health check would begin by compiling.
RUN useradd --uid 10001 --user-group --create-home tensortable \
    && install -d -m 700 -o tensortable -g tensortable /var/lib/tensortable \
    && cd /opt/requirements \
    && python3 list_requirements.py pyproject.toml "${EXTRAS}" > wanted.txt \
    && python3 -m venv --without-pip /opt/tensortable \
    && pip --python /opt/tensortable/bin/python install --no-cache-dir --no-compile \
        --constraint constraints.txt --requirement wanted.txt \
    && python -m compileall -q -j 0 -x '/(tests?|pip|setuptools)/' /opt/tensortable/lib \
        "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

FROM ${BASE_IMAGE} AS package
COPY . /source
RUN python3 -m venv --without-pip /opt/tensortable \
    && pip --python /opt/tensortable/bin/python install --no-cache-dir --no-deps \
        --no-warn-script-location /source \
    && install -m 644 /source/deploy/healthcheck.py /opt/tensortable/

FROM runtime
COPY --from=package /opt/tensortable /opt/tensortable
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
VOLUME /var/lib/tensortable
