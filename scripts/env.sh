# shellcheck shell=bash
# Sourced by the other scripts. Defines where tools are installed, and selects the PostgreSQL version.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
umask 022

# PostgreSQL does not run as root, so root's servers run as `nobody`, who cannot read root's home directory.
if [ "$(id -u)" = 0 ]; then
    CACHE=${PG_SNOWFLAKE_CACHE:-/var/cache/pg_snowflake}
    run_as_root() { "$@"; }
else
    CACHE=${PG_SNOWFLAKE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/pg_snowflake}
    run_as_root() { sudo "$@"; }
fi

log_message() { echo "pg_snowflake: $*" >&2; }
exit_with_error() { log_message "$*"; exit 1; }

# Updates apt's package lists, unless one of these scripts has done so in the last hour.
update_apt() {
    [ -z "$(find "$CACHE/apt-updated" -mmin -60 2>/dev/null)" ] || return 0
    run_as_root apt-get update -qq
    mkdir -p "$CACHE"
    touch "$CACHE/apt-updated"
} >&2 </dev/null

# Installs the given Debian packages, skipping those that are already installed.
install_packages() {
    local package missing=()
    for package; do
        dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null | grep -qx installed || missing+=("$package")
    done
    [ ${#missing[@]} = 0 ] && return
    log_message "installing with apt-get: ${missing[*]}"
    update_apt
    run_as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
} >&2 </dev/null

# Prints the major version that apt provides, which is the dependency of the `postgresql` metapackage.
get_apt_version() {
    apt-cache show --no-all-versions postgresql 2>/dev/null | sed -n 's/^Depends: postgresql-\([0-9]*\).*/\1/p' | grep .
}

check_version() {
    grep -q "^pg$1 = " Cargo.toml || exit_with_error "PostgreSQL 15 to 19 are supported, not \"$1\""
}

get_major_version() { "$1" --version | sed 's/^PostgreSQL \([0-9]*\).*/\1/'; }

# Prints the absolute path of the pg_config that $1 names. Fails unless that server's headers are installed.
find_pg_config() {
    local config
    config=$(command -v "$1") || exit_with_error "$1 was not found: set PG_CONFIG to your server's pg_config"
    [ -e "$("$config" --includedir-server)/postgres.h" ] || exit_with_error \
        "the server headers of $config are missing: install postgresql-server-dev-$(get_major_version "$config")"
    realpath --no-symlinks "$config"
}

# Selects a private installation of PostgreSQL, and creates it if it is missing. If PG_CONFIG is set, and PG names no
# other major version, it is a copy of that server, which is therefore never modified. Otherwise it is from a package.
use_private_postgres() {
    local config=${PG_CONFIG:-} prefix checksum
    scripts/setup.sh rust
    if [[ -z $config || -n ${PG:-} && $PG != "$(get_major_version "$config")" ]]; then
        PG=${PG:-$(get_apt_version || { update_apt && get_apt_version; })}
        scripts/setup.sh postgres "$PG"
        config=$CACHE/pg$PG/bin/pg_config
    elif [[ $config != "$CACHE"/* ]]; then
        config=$(find_pg_config "$config")
        # A server that is rebuilt or upgraded gets a new copy.
        checksum=$(stat --format '%n %Y' "$("$config" --bindir)/postgres" | cksum)
        prefix=$CACHE/pg$(get_major_version "$config")-${checksum% *}
        scripts/setup.sh postgres_copy "$config" "$prefix"
        config=$prefix/bin/pg_config
    fi
    use_pg_config "$(readlink -f "$config")"
}

# Sets PG and PG_CONFIG, and configures pgrx for that server.
use_pg_config() {
    PG=$(get_major_version "$1")
    check_version "$PG"
    export PG PG_CONFIG=$1 PGRX_PG_CONFIG_PATH=$1 PGRX_HOME=$CACHE/pgrx
    # Without this, pgrx searches PATH for Clang, and generates its bindings again whenever PATH changes.
    export CLANG_PATH=${CLANG_PATH:-/usr/bin/clang}
    mkdir -p "$PGRX_HOME"
    # While this file is missing, cargo regenerates the bindings for every build.
    [ -e "$PGRX_HOME/config.toml" ] || touch "$PGRX_HOME/config.toml"
}

get_version() { cargo pkgid | sed 's/.*[#@]//'; }

# Builds the release extension into the new directory $1: lib, share/extension, and an install.sh that copies them into
# a server. Further arguments go to cargo. This needs no cargo-pgrx, since scripts/generate-sql.sh writes the SQL.
bundle_extension() {
    local bundle=$1 directory version current_version
    cargo build --release --locked --lib --no-default-features --features "pg$PG" "${@:2}"
    current_version=$(get_version)
    install -D --strip -m 644 "${CARGO_TARGET_DIR:-target}/release/libpg_snowflake.so" "$bundle/lib/pg_snowflake.so"
    install -D -m 644 -t "$bundle/share/extension" sql/releases/*
    sed "s/@CARGO_VERSION@/$current_version/" pg_snowflake.control >"$bundle/share/extension/pg_snowflake.control"
    scripts/generate-sql.sh >"$bundle/share/extension/pg_snowflake--$current_version.sql"
    for directory in sql/updates/*/; do
        version=$(basename "$directory")
        scripts/generate-sql.sh "$version" >"$bundle/share/extension/pg_snowflake--$version--$current_version.sql"
    done
    install scripts/install-bundle.sh "$bundle/install.sh"
    echo "$PG" >"$bundle/PG_VERSION"
} >&2 </dev/null

# Builds the release extension in target/bundle, and installs it into $PG_CONFIG's directories. Arguments go to cargo.
install_extension() {
    local as_owner=()
    rm -rf target/bundle
    bundle_extension target/bundle "$@"
    [[ -w $("$PG_CONFIG" --pkglibdir) && -w $("$PG_CONFIG" --sharedir)/extension ]] || as_owner=(sudo)
    "${as_owner[@]}" env PG_CONFIG="$PG_CONFIG" target/bundle/install.sh
}

# Builds the library and the install script of each earlier release from its commit, once, into $RELEASES/<version>.
# Plain cargo builds them, since cargo-pgrx rejects the pgrx that they pin.
# The argument is the cargo profile: dev or release.
use_releases() {
    local version commit source profile=$1 target=$CACHE/releases/target
    export RELEASES=$CACHE/releases/pg$PG-$profile
    # They were not released for PostgreSQL 19.
    [ "$PG" -lt 19 ] || return 0
    while read -r version commit; do
        if [ ! -e "$RELEASES/$version/pg_snowflake.so" ]; then
            log_message "building release $version"
            source=$(mktemp -d)
            git archive "$commit" | tar --extract --touch --directory "$source"
            (cd "$source" && CARGO_PROFILE_DEV_DEBUG=false cargo build --quiet --locked --lib --target-dir "$target" \
                --profile "$profile" --no-default-features --features "pg$PG") </dev/null
            mkdir -p "$RELEASES/$version"
            # These releases list their SQL files, in order, as arguments of pgrx's macro.
            (cd "$source/src/api" && grep -oP '^extension_sql_file!\("\K[^"]+' mod.rs | xargs cat) \
                >"$RELEASES/$version/pg_snowflake--$version.sql"
            install -m 644 "$target/${profile/dev/debug}/libpg_snowflake.so" "$RELEASES/$version/pg_snowflake.so"
            rm -r "$source"
        fi
    done < <(grep -v '^#' tests/releases/commits)
}

use_python() {
    scripts/setup.sh python
    PATH=$CACHE/venv/bin:$CACHE/pgbouncer/usr/sbin:$PATH
}
