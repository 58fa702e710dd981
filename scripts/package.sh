#!/usr/bin/env bash
# Builds a tarball, a .deb and an extension image for one PostgreSQL version. Usage: package.sh [OUTPUT_DIRECTORY]
set -euo pipefail
output_directory=$(realpath --canonicalize-missing "${1:-$(dirname "$0")/../target/dist}")
source "$(dirname "$0")/env.sh"
use_private_postgres

version=$(get_version)
architecture=$(dpkg --print-architecture)
name=pg_snowflake-$version-pg$PG-linux-$architecture
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
bundle=$stage/$name

copy_docs() {
    install -D -m 644 -t "$1" README.md CHANGELOG.md LICENSE
    cp -r docs "$1"
}

build_tarball() {
    copy_docs "$bundle"
    tar --create --gzip --owner 0 --group 0 --file "$output_directory/$name.tar.gz" --directory "$stage" "$name"
}

build_deb() {
    local root=$stage/deb package=postgresql-$PG-pg-snowflake
    install -D -m 644 -t "$root/usr/lib/postgresql/$PG/lib" "$bundle"/lib/*
    install -D -m 644 -t "$root/usr/share/postgresql/$PG/extension" "$bundle"/share/extension/*
    copy_docs "$root/usr/share/doc/$package"
    mkdir "$root/DEBIAN"
    cat >"$root/DEBIAN/control" <<END
Package: $package
Version: $version
Architecture: $architecture
Maintainer: The pg_snowflake authors
Depends: postgresql-$PG, libc6 (>= $(getconf GNU_LIBC_VERSION | cut -d' ' -f2)), libgcc-s1
Section: database
Priority: optional
Description: trend-increasing 64-bit IDs for PostgreSQL that never repeat
END
    dpkg-deb --root-owner-group --build "$root" "$output_directory" >/dev/null
}

# An OCI archive with no base image. CloudNativePG looks for the directories /lib and /share/extension.
build_image() {
    local root=$stage/image layout=$stage/oci
    local image=$layout:$version-pg$PG
    install -D -m 644 -t "$root/licenses" LICENSE
    cp -r "$bundle/lib" "$bundle/share" "$root"
    umoci init --layout "$layout"
    umoci new --image "$image"
    umoci insert --rootless --image "$image" "$root" /
    umoci gc --layout "$layout"
    tar --create --owner 0 --group 0 --file "$output_directory/$name.oci.tar" --directory "$layout" .
}

install_packages umoci
mkdir -p "$output_directory"
bundle_extension "$bundle"
build_tarball
build_deb
# An image volume needs the setting extension_control_path, which PostgreSQL 18 added.
[ "$PG" -lt 18 ] || build_image
ls "$output_directory"/*
