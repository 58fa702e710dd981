# The official postgres image with pg_snowflake added. See docs/installing.md.
ARG POSTGRES_IMAGE=postgres:18
ARG RUST_IMAGE=rust:1.100-slim

FROM $RUST_IMAGE AS rust

# Building on the server's own image gives the library that image's PostgreSQL version and C library.
FROM $POSTGRES_IMAGE AS build
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates "postgresql-server-dev-$PG_MAJOR"
COPY --from=rust /usr/local/rustup /usr/local/rustup
COPY --from=rust /usr/local/cargo /usr/local/cargo
ENV RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
WORKDIR /source
COPY . .
RUN scripts/install.sh

FROM $POSTGRES_IMAGE
RUN --mount=type=bind,from=build,source=/source/target/bundle,target=/bundle sh /bundle/install.sh
