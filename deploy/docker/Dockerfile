# From the repository's root: docker build -f deploy/docker/Dockerfile -t seqfeed .
FROM python:3.11-slim

# Such as "[audio,s3]".
ARG EXTRAS=""
COPY pyproject.toml README.md /src/
COPY client /src/client
COPY service /src/service
RUN pip install --no-cache-dir "/src${EXTRAS}" && install -d -m 1777 /cache

ENV SEQFEED_CACHE=/cache HOME=/tmp
USER 10001
EXPOSE 5555
ENTRYPOINT ["seqfeed"]
