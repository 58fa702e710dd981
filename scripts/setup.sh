#!/usr/bin/env bash
# Installs one group of tools if it is missing:
# rust | pgrx | postgres VERSION | postgres_copy PG_CONFIG PREFIX | python | clients | patroni
set -euo pipefail
source "$(dirname "$0")/env.sh"
exec >&2 </dev/null
mkdir -p "$CACHE"

# This version of cargo-pgrx accepts every pgrx of the same minor version.
CARGO_PGRX_VERSION=0.20.1

install_rust() {
    command -v cargo >/dev/null || exit_with_error "cargo was not found: install Rust 1.100, with rustup for example"
    # PostgreSQL's headers include ICU's.
    install_packages build-essential clang libclang-dev libicu-dev
}

install_cargo_pgrx() {
    local source
    install_packages libssl-dev pkg-config sudo
    [[ $(cargo pgrx --version 2>/dev/null) != "cargo-pgrx ${CARGO_PGRX_VERSION%.*}."* ]] || return 0
    log_message "installing with cargo: cargo-pgrx $CARGO_PGRX_VERSION (about two minutes)"
    # `cargo install` uses the crate's lock file, whose webpki-roots 1.0.11 cannot be downloaded everywhere. So this
    # builds a copy of the source with that dependency updated. Optimizing the tool would save less time than it takes.
    source=$(mktemp -d)
    (
        cd "$source"
        cargo info --quiet "cargo-pgrx@$CARGO_PGRX_VERSION" >/dev/null
        cp -r "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"cargo-pgrx-$CARGO_PGRX_VERSION"/. .
        cargo update --quiet webpki-roots
        CARGO_PROFILE_DEV_DEBUG=false cargo install --debug --force --path .
    )
    rm -rf "$source"
}

# Also lets a plain `cargo pgrx test` find the server of PG_CONFIG, unless pgrx has a configuration already.
install_pgrx() {
    install_cargo_pgrx
    [ ! -e "$HOME/.pgrx/config.toml" ] || return 0
    log_message "registering PostgreSQL $PG in ~/.pgrx"
    env -u PGRX_HOME -u PGRX_PG_CONFIG_PATH cargo pgrx init --no-run "--pg$PG" "$PG_CONFIG"
}

# Downloads Debian packages into $1/debs. Further arguments go to apt-get.
download_packages() {
    mkdir -p "$1/debs"
    (cd "$1/debs" && apt-get download -qq -o APT::Sandbox::User=root "${@:2}")
}

# Extracts the packages that download_packages has put in the directory $1, and deletes them.
extract_packages() {
    local deb
    for deb in "$1"/debs/*.deb; do dpkg-deb --extract "$deb" "$1"; done
    rm -r "$1/debs"
}

# Unpacks Debian packages into a directory, and installs only the libraries that they need. Installing a
# server's own package would start it.
unpack_packages() {
    local prefix=$1 deb libraries
    shift
    log_message "unpacking into $prefix: $*"
    update_apt
    download_packages "$prefix" "$@"
    mapfile -t libraries < <(for deb in "$prefix"/debs/*.deb; do dpkg-deb --field "$deb" Depends; done |
        tr ',' '\n' | awk '$1 ~ /^(lib|zlib|tzdata$)/ { print $1 }' | sort -u)
    install_packages "${libraries[@]}"
    extract_packages "$prefix"
}

install_conda_postgres() {
    local prefix=$1
    command -v micromamba >/dev/null ||
        exit_with_error "apt has no PostgreSQL $2; install micromamba to fetch it from conda-forge"
    log_message "installing with micromamba: PostgreSQL $2 into $prefix"
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "postgresql=$2" ||
        exit_with_error "neither apt nor conda-forge provided PostgreSQL $2; build it, and set PG_CONFIG instead of PG"
    # The headers of these builds include a file that current glibc does not have.
    echo '#include <locale.h>' >"$prefix/include/server/xlocale.h"
    # pgrx rejects a server whose CFLAGS have an option that it does not know. These two affect only optimization.
    mv "$prefix/bin/pg_config" "$prefix/bin/pg_config.real"
    cat >"$prefix/bin/pg_config" <<'END'
#!/bin/sh
"$0.real" "$@" | sed 's/ -ftree-vectorize\| -fno-merge-constants//g'
END
    chmod +x "$prefix/bin/pg_config"
}

# This file indicates a complete installation. Increment its suffix to have existing installations replaced.
POSTGRES_MARKER=.complete-2

install_postgres() {
    local prefix=$CACHE/pg$1
    check_version "$1"
    [ -e "$prefix/$POSTGRES_MARKER" ] && return
    rm -rf "$prefix"
    update_apt
    if apt-cache show "postgresql-server-dev-$1" 2>/dev/null | grep '^Filename:' >/dev/null; then
        unpack_packages "$prefix" "postgresql-$1" "postgresql-client-$1" "postgresql-server-dev-$1"
        ln -s "usr/lib/postgresql/$1/bin" "$prefix/bin"
    else
        install_conda_postgres "$prefix" "$1"
    fi
    touch "$prefix/$POSTGRES_MARKER"
}

# Copies the installation of the pg_config $1 into $2. PostgreSQL finds its directories relative to its executable.
install_postgres_copy() {
    local prefix=$2 directories
    [ -e "$prefix/$POSTGRES_MARKER" ] && return
    log_message "copying the installation of $1 into $prefix"
    rm -rf "$prefix"
    mkdir -p "$prefix"
    mapfile -t directories < <("$1" --bindir --pkglibdir --sharedir --pkgincludedir)
    cp --recursive --parents --target-directory "$prefix" "${directories[@]}"
    ln -s "${directories[0]#/}" "$prefix/bin"
    touch "$prefix/$POSTGRES_MARKER"
}

install_python() {
    # The oldest version that Django and NumPy support, and the newest for which every requirement has a wheel.
    local minimum_version=3.12 conda_version=3.15 interpreter=/usr/bin/python3
    install_packages libfaketime git
    cmp -s tests/requirements.txt "$CACHE/venv/requirements.txt" && return
    if "$interpreter" -c "import sys; sys.exit(sys.version_info < (${minimum_version/./, }))" 2>/dev/null; then
        install_packages python3-venv
    else
        local prefix=$CACHE/python$conda_version
        if [ ! -e "$prefix/.complete" ]; then
            command -v micromamba >/dev/null ||
                exit_with_error "$interpreter is not Python $minimum_version+; install micromamba to get one"
            log_message "installing with micromamba: Python $conda_version into $prefix"
            rm -rf "$prefix"
            micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
                "python=$conda_version"
            touch "$prefix/.complete"
        fi
        interpreter=$prefix/bin/python3
    fi
    log_message "installing with pip: tests/requirements.txt into $CACHE/venv"
    "$interpreter" -m venv --clear "$CACHE/venv"
    "$CACHE/venv/bin/pip" install --quiet --requirement tests/requirements.txt
    cp tests/requirements.txt "$CACHE/venv/"
}

# Only `make soak` needs Patroni, so it has its own environment, on the interpreter of the tests' environment.
install_patroni() {
    local prefix=$CACHE/patroni requirement='patroni[raft,psycopg3]~=5.0'
    [[ $(cat "$prefix/requirements.txt" 2>/dev/null) != "$requirement" ]] || return 0
    log_message "installing with pip: $requirement into $prefix"
    "$CACHE/venv/bin/python" -m venv --clear "$prefix"
    "$prefix/bin/pip" install --quiet "$requirement" 'psycopg[binary]'
    echo "$requirement" >"$prefix/requirements.txt"
}

# unpack_newer_packages NAME SUITE PACKAGE...
# Unpacks packages of a later Debian release into $CACHE/NAME, without their dependencies. It uses this machine's mirror,
# with private package lists, so the system's sources do not change. A PACKAGE may be an apt pattern.
unpack_newer_packages() {
    local prefix=$CACHE/$1 suite=$2 state=$CACHE/apt-$2 mirror options=(-o APT::Sandbox::User=root)
    shift 2
    [[ $(cat "$prefix/packages.txt" 2>/dev/null) != "$suite $*" ]] || return 0
    log_message "unpacking into $prefix: $*"
    update_apt
    # shellcheck disable=SC2016 # apt expands the variable.
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    if [ -n "$mirror" ]; then
        mkdir -p "$state/lists/partial"
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$state/sources.list"
        options+=(-o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=-
            -o "Dir::State::Lists=$state/lists" -o Dir::State::status=/dev/null -o "Dir::Cache=$state")
        apt-get update -qq --error-on=any "${options[@]}" -o Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false
    else
        log_message "apt has no Debian mirror, so these are this distribution's versions"
    fi
    rm -rf "$prefix"
    download_packages "$prefix" "${options[@]}" "$@"
    extract_packages "$prefix"
    echo "$suite $*" >"$prefix/packages.txt"
}

# pg_partman is plain SQL except for its optional background worker, so one package works for every private server.
install_partman() {
    local config
    unpack_newer_packages partman forky '?name(^postgresql-[0-9]+-partman$)'
    for config in "$CACHE"/pg*/bin/pg_config; do
        [ -x "$config" ] || continue
        cp "$CACHE"/partman/usr/share/postgresql/*/extension/* "$("$(readlink -f "$config")" --sharedir)/extension"
    done
}

# pg_cron is a C library, so only the private server of apt's own version can load it.
install_cron() {
    local version prefix
    version=$(get_apt_version || { update_apt && get_apt_version; })
    prefix=$CACHE/pg$version
    if [ -d "$prefix/usr/lib/postgresql" ] && [ ! -e "$prefix/usr/lib/postgresql/$version/lib/pg_cron.so" ]; then
        unpack_packages "$prefix" "postgresql-$version-cron"
    fi
}

install_clients() {
    local prefix=$CACHE/pgbouncer node_version
    node_version=$(node --version 2>/dev/null) || node_version=none
    [[ $node_version =~ ^v([0-9]+) && ${BASH_REMATCH[1]} -ge 26 ]] ||
        exit_with_error "the examples require Node.js 26 or later on PATH (found: $node_version)"
    command -v npm >/dev/null || exit_with_error "the examples require npm on PATH"
    if [ ! -e "$prefix/usr/sbin/pgbouncer" ]; then
        unpack_packages "$prefix" pgbouncer
    fi
    install_partman
    install_cron
    install_packages rake ruby-activerecord ruby-railties ruby-pg rubocop \
        default-jdk-headless libhibernate3-java libjavassist-java libjackson2-databind-java \
        libpostgresql-jdbc-java libjunixsocket-java libjunixsocket-jni
    # These are pure Ruby. They take precedence over the system's Rails, whose dependencies supply the native gems.
    unpack_newer_packages rails trixie ruby-{actionpack,actionview,activemodel,activerecord,activesupport,railties} \
        ruby-{concurrent,connection-pool,erubi,loofah,rack,rack-session,rails-html-sanitizer,useragent}
    unpack_newer_packages prometheus forky prometheus-postgres-exporter promtool
    [ examples/node/node_modules -nt examples/node/package.json ] && return
    log_message "installing with npm: examples/node/package.json into examples/node"
    # No example needs a package's install script, and some of those download programs.
    npm install --prefix examples/node --ignore-scripts --no-package-lock --no-audit --no-fund --no-update-notifier \
        --loglevel error
    touch examples/node/node_modules
}

"install_$1" "${@:2}"
