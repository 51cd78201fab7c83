ARG BASE=python:3.11-slim

FROM ${BASE}
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir anthropic
COPY docker/agent.py /opt/agent.py
USER 10001:10001
ENTRYPOINT ["/opt/venv/bin/python", "-u", "/opt/agent.py"]
