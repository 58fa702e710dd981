# shellcheck shell=bash
# Sourced by the scripts that generate SQL, in the directory sql. It defines the `constants` that they substitute: the
# integer constants of src/model/limits.rs, and the values of sql/constants.
export LC_ALL=C

exit_with_error() { echo "$1" >&2 && exit 1; }
read_entries() { grep -v '^#\|^$' "$1"; }

# Adds the integer constants of the Rust files "$@".
load_rust_constants() {
    local name value
    while read -r name value; do
        constants[$name]=${value//_/}
    done < <(sed -nE 's/^(pub )?const (\w+): \w+ = (-?[0-9_]+);$/\2 \3/p' "$@")
}

# Prints the text $2 of the file $1, with each @NAME@ replaced.
substitute_constants() {
    local name text=$2
    while [[ $text =~ @([A-Z][A-Z0-9_]*)@ ]]; do
        name=${BASH_REMATCH[1]}
        [[ -v constants[$name] ]] || exit_with_error "sql/$1: unknown constant @$name@"
        text=${text//"@$name@"/"${constants[$name]}"}
    done
    printf '%s\n' "$text"
}

declare -A constants
load_rust_constants ../src/model/limits.rs
# shellcheck disable=SC2162 # A backslash continues a line.
while read name value; do
    constants[$name]=$value
done < <(read_entries constants)
