# Build the base first, in the root of the checkout: docker build --tag tensortable .
ARG TENSORTABLE_IMAGE=tensortable
FROM ${TENSORTABLE_IMAGE}
USER root
WORKDIR /service
COPY requirements.txt ./
RUN pip --python /opt/tensortable/bin/python install --no-cache-dir --requirement requirements.txt
COPY app.py ./
USER 10001:10001
# The base's health check is for a server.
HEALTHCHECK NONE
ENTRYPOINT ["sh", "-ec"]
CMD ["tensortable wait vocab words --timeout 600; exec uvicorn app:app --host 0.0.0.0"]
