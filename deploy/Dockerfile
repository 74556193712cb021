# From the repository's root: docker build -f deploy/Dockerfile -t lineage-pipeline:0.1.0 .
FROM python:3.11.16-slim-trixie AS base

FROM base AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY . .
# The lock only constrains: the versions are the tested ones, and no test tool is installed.
RUN pip install -c requirements-dev.lock hatchling \
    && pip wheel --no-deps --no-build-isolation --wheel-dir dist . \
    && python -m venv --without-pip /opt/lineage \
    && pip --python /opt/lineage/bin/python install -c requirements-dev.lock dist/*.whl

FROM base
RUN useradd --uid 10001 --user-group --create-home lineage
COPY --from=build /opt/lineage /opt/lineage
ENV PATH=/opt/lineage/bin:$PATH
ENV TMPDIR=/tmp
ENV LINEAGE_METRICS_HOST=0.0.0.0
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /home/lineage
EXPOSE 4317 8642 9464
ENTRYPOINT ["lineage"]
CMD ["run"]
