# Shared by the scripts, which source it from the root of the checkout.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/memhook
built=${CARGO_TARGET_DIR:-$PWD/target}/release
# The library is built beside the binary here, so the binary need not carry a copy.
export MEMHOOK_EMBED_LIBRARY=0
# Or every test would compile PyTorch anew.
unset PYTHONDONTWRITEBYTECODE

step() {
    printf '\n== %s\n' "$*" >&2
}

# Installs the Debian packages among the arguments that are missing.
need_packages() {
    local package missing=() as_root=()
    command -v dpkg-query >/dev/null || { echo "make sure that these are installed: $*" >&2; return; }
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Runs uv, from an environment of its own in the cache.
uv() {
    if [[ ! -x $cache/tools/bin/uv ]]; then
        python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
        python3 -m venv "$cache/tools"
        "$cache/tools/bin/pip" install --quiet uv
    fi
    "$cache/tools/bin/uv" --quiet "$@"
}

# need_venv NAME ARGUMENT...: a Python environment in the cache, with these packages.
need_venv() {
    local folder=$cache/$1
    [[ -x $folder/bin/python ]] || uv venv --python "$(command -v python3)" "$folder"
    uv pip install --python "$folder" "${@:2}"
}

# need_conda NAME PACKAGE...: an environment in the cache, from conda-forge.
need_conda() {
    local folder=$cache/$1
    [[ ! -e $folder/.complete ]] || return 0
    if command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "${@:2}"
    else
        need_venv rattler py-rattler
        "$cache/rattler/bin/python" - "$folder" "${@:2}" <<'PYTHON'
import asyncio, sys, rattler
machine = rattler.VirtualPackage.detect()
records = asyncio.run(rattler.solve(["conda-forge"], sys.argv[2:], virtual_packages=machine))
asyncio.run(rattler.install(records, sys.argv[1], show_progress=False))
PYTHON
    fi
    touch "$folder/.complete"
}

# The environment in which the tests and benchmarks run, with the arguments as further packages.
need_test_environment() {
    local list lists=()
    for list in tests/requirements/*.pip; do lists+=(--requirement "$list"); done
    need_venv venv --constraint tests/requirements/constraints.txt "${lists[@]}" "$@"
}
