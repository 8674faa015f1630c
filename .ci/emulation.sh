# What .ci/windows and .ci/arm share. Each defines `python` to run the other system's Python.
# shellcheck shell=bash

# Moves to a copy of the tests with no minigrad/ beside it, so that every process imports the installed wheel.
copy_suite() {
    home=$PWD/build/$1
    rm -rf "$home"
    mkdir -p "$home/suite"
    cp -r tests examples pyproject.toml "$home/suite"
    cd "$home/suite" || exit
    unset PYTHONPATH PYTHONDONTWRITEBYTECODE
}

# Takes PACKAGE=PROGRAM pairs, and installs the packages whose programs are missing.
need_programs() {
    local pair missing=() apt=(flock /tmp/minigrad-apt.lock apt-get -qq)  # the two scripts may run at once
    for pair; do
        command -v "${pair#*=}" >/dev/null || missing+=("${pair%=*}")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || apt=(sudo "${apt[@]}")
    "${apt[@]}" update
    "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >/dev/null
}

make_python() {
    micromamba create --quiet --yes --prefix "$home/python" --override-channels --channel conda-forge --platform "$@"
}

install_into() {
    python3 -m pip install --quiet --no-compile --only-binary :all: --python-version 3.11 \
        --upgrade --target "$home/python/$1" "${@:2}" pytest pytest-timeout hypothesis
}

check_kernels() {
    python -m minigrad | tee "$home/report"
    grep -q '^C kernels  in use' "$home/report"
}

run_tests() {
    echo "Setting up took $SECONDS s"
    python -m pytest -q --timeout 300 "$@"
}
