# From the top of the repository: docker build -f deploy/Dockerfile -t hushstream .
FROM python:3.11-slim AS build
COPY pyproject.toml constraints.txt README.md /source/
COPY operators /source/operators
COPY stream /source/stream
RUN python -m venv /opt/hushstream \
 && /opt/hushstream/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[fast]"

FROM python:3.11-slim
COPY --from=build /opt/hushstream /opt/hushstream
ENV PATH=/opt/hushstream/bin:$PATH NUMBA_CACHE_DIR=/tmp/numba OPENBLAS_NUM_THREADS=1
USER 10001:10001
EXPOSE 9464
ENTRYPOINT ["hushstream"]
CMD ["demo", "--listen", "0.0.0.0:9464"]
