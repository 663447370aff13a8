# NOT RUN: Docker was not available where this was written. From the repository's root:
#   docker build -f deploy/Dockerfile -t tertulia .
FROM python:3.13-slim

COPY pyproject.toml constraints.txt README.md /src/
COPY src /src/src
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[cluster]" && useradd --create-home tertulia

# Replace this with your own team and what it needs.
COPY examples /app

USER tertulia
WORKDIR /home/tertulia
ENTRYPOINT ["tertulia"]
