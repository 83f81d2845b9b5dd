# Build from the repository's root: docker build -f deploy/Dockerfile -t inboard .
FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked && cp target/release/inboard /inboard

# No CUDA image is needed: the kernels ship inside the binary, and the NVIDIA Container Toolkit
# mounts the driver.
FROM debian:trixie-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home inboard
COPY --from=build /inboard /usr/local/bin/inboard
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /home/inboard
VOLUME /home/inboard
EXPOSE 8080
HEALTHCHECK --start-period=10m CMD ["curl", "--fail", "--silent", "http://127.0.0.1:8080/health"]
ENTRYPOINT ["inboard"]
CMD ["serve", "--host", "0.0.0.0"]
