# The full image has the compiler that Faust needs on Arm, for which it has no wheel.
FROM python:3.13 AS build
COPY . /source
RUN python -m venv /opt/inorder && /opt/inorder/bin/pip install --no-cache-dir "/source[registry]"

FROM python:3.13-slim AS base
RUN useradd --create-home --uid 10001 inorder
COPY --from=build /opt/inorder /opt/inorder
ENV PATH=/opt/inorder/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /home/inorder

FROM base AS tests
COPY --chown=inorder . source
WORKDIR /home/inorder/source
RUN pip install --no-cache-dir --group dev
USER 10001
CMD ["pytest"]

# Last, so that a plain `docker build` gives this one.
FROM base AS runtime
USER 10001
CMD ["inorder", "--help"]
