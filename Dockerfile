# A worker, Flower, the HTTP API and the rest of the `memspool` command. docs/fleet.md says how to run it.
FROM python:3.13-slim AS build
# Add mem0 for Mem0 as a library.
ARG EXTRAS=postgres,hrr,semantic,server
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN python -m venv /opt/memspool && /opt/memspool/bin/pip install --no-cache-dir ".[${EXTRAS}]"

FROM python:3.13-slim
# Embedding models are downloaded to /cache, by whichever user the container runs as.
RUN useradd --uid 1000 --create-home memspool && install -d -o memspool -m 700 /hermes \
    && install -d -m 1777 /cache
COPY --from=build /opt/memspool /opt/memspool
ENV PATH=/opt/memspool/bin:$PATH HERMES_HOME=/hermes XDG_CACHE_HOME=/cache
USER 1000
ENTRYPOINT ["memspool"]
CMD ["worker", "--all-profiles"]
