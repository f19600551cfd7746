# The operator and the processor. Envoy runs from its own official image.
# Any Debian-like base with Python 3.11 or later and its venv module will do.
ARG BASE_IMAGE=python:3.12-slim

# A stage of its own, so that an edit elsewhere in pyproject.toml does not reinstall the dependencies.
FROM ${BASE_IMAGE} AS requirements
COPY pyproject.toml constraints.txt /
RUN python3 -c "import tomllib; print(*tomllib.load(open('/pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
    > /requirements.txt

FROM ${BASE_IMAGE}
ENV PATH=/opt/inferenceguard/bin:$PATH PYTHONUNBUFFERED=1 HF_HOME=/tmp/huggingface
WORKDIR /usr/src/inferenceguard
COPY --from=requirements /requirements.txt /constraints.txt ./
RUN useradd --uid 65532 --user-group --no-log-init --home-dir /tmp --no-create-home inferenceguard \
    && python3 -m venv /opt/inferenceguard \
    && pip install --no-cache-dir -c constraints.txt -r requirements.txt

COPY . .
RUN pip install --no-cache-dir -c constraints.txt .

# A number, because the kubelet cannot check runAsNonRoot against a name.
USER 65532:65532
ENTRYPOINT ["inferenceguard"]
