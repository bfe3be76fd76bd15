# shellcheck shell=bash
# Sourced from the repository's root. `provide build` finds or installs what compiling needs, `provide tools` also the
# linters and packagers, and `provide test` all that the tests need. It lists what is missing before it installs anything.

llvm=${MLIR_SYS_220_PREFIX:-/usr/lib/llvm-22}
rust_version=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
cargo_bin=${CARGO_HOME:-$HOME/.cargo}/bin
conda=$(type -P micromamba || type -P mamba || type -P conda || true)

fail() {
  echo "error: $*" >&2
  exit 1
}

has() {
  command -v "$1" >/dev/null
}

rust_is_recent() {
  local found
  found=$(cargo --version 2>/dev/null) || return 1
  read -r _ found _ <<<"$found"
  printf '%s\n' "$rust_version" "$found" | sort --version-sort --check=quiet
}

# Tries the cargo on PATH, then rustup's default, then a toolchain that an earlier run installed.
find_rust() {
  rust_is_recent && return
  PATH=$cargo_bin:$PATH
  rust_is_recent && return
  has rustup && [[ $(rustup toolchain list) == *"$rust_version-"* ]] || return 1
  export RUSTUP_TOOLCHAIN=$rust_version
  rust_is_recent
}

install_rust() {
  local contents=(--profile minimal --component clippy --component rustfmt)
  if has rustup; then
    rustup toolchain install "$rust_version" --no-self-update "${contents[@]}"
  else
    curl --proto '=https' --tlsv1.2 --silent --show-error --fail https://sh.rustup.rs |
      sh -s -- -y --no-modify-path --default-toolchain "$rust_version" "${contents[@]}"
  fi
  find_rust || fail "Rust $rust_version is still not there; install it, and put its cargo on PATH"
}

install_packages() {
  local root=()
  if ((EUID != 0)); then
    has sudo || fail "installing needs root or sudo; as root, run: apt-get update && apt-get install $*"
    root=(sudo)
  fi
  "${root[@]}" apt-get update
  "${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "$@"
}

install_tools() {
  /usr/bin/python3 -m venv --clear .tools
  .tools/bin/pip install --quiet --disable-pip-version-check --no-deps --requirement scripts/requirements.txt
  ln --symbolic --relative .tools/lib/python3*/site-packages/nvidia/cu13/bin/ptxas .tools/bin/
  # Last, so that an install that was cut short is done again.
  cp scripts/requirements.txt .tools/
}

# JAX needs a later Python than Debian's, and PyPI's PyTorch needs gigabytes of CUDA, so both run on conda-forge's.
install_frameworks() {
  rm -rf .tools/frameworks
  "$conda" create --quiet --yes --prefix "$PWD/.tools/frameworks" --override-channels --channel conda-forge \
    --file scripts/frameworks-conda.txt
  .tools/frameworks/bin/python -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
    --requirement scripts/frameworks-pip.txt
  cat scripts/frameworks-*.txt >.tools/frameworks/installed.txt
}

has_frameworks() {
  cmp --silent <(cat scripts/frameworks-*.txt) .tools/frameworks/installed.txt
}

provide() {
  local wanted=(build-essential libmlir-22-dev llvm-22-dev libpolly-22-dev libclang-22-dev libzstd-dev zlib1g-dev)
  local packages=() plan=() lacks_rust=false lacks_tools=false lacks_frameworks=false package

  if ! find_rust; then
    lacks_rust=true
    wanted+=(ca-certificates curl)
    plan+=("Rust $rust_version, with rustup, for this user")
  fi
  if [[ $1 != build ]]; then
    wanted+=(cbindgen-web mlir-22-tools llvm-22-tools python3-dev python3-venv)
    if ! cmp --silent scripts/requirements.txt .tools/requirements.txt; then
      lacks_tools=true
      plan+=("ptxas, ruff, mypy, maturin, auditwheel, pytest and NumPy, with pip, into .tools/")
    fi
    # Installing the tools empties .tools.
    if [[ $1 == test && $conda ]] && { $lacks_tools || ! has_frameworks; }; then
      lacks_frameworks=true
      plan+=("PyTorch and JAX for the CPU (2.3 GB), with ${conda##*/} and pip, into .tools/frameworks/")
    fi
  fi
  if has dpkg-query; then
    for package in "${wanted[@]}"; do
      [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
        packages+=("$package")
    done
    ((${#packages[@]} == 0)) || plan=("with apt-get: ${packages[*]}" "${plan[@]}")
  elif [[ ! -x $llvm/bin/llvm-config ]]; then
    fail "there is no LLVM 22 in $llvm, and no apt-get to install it. Install the like of Debian's ${wanted[*]}," \
      "and set MLIR_SYS_220_PREFIX and TABLEGEN_220_PREFIX to LLVM's prefix"
  fi

  if ((${#plan[@]} > 0)); then
    echo "This machine lacks the following, which will now be installed:"
    printf '  - %s\n' "${plan[@]}"
  fi
  if ((${#packages[@]} > 0)); then install_packages "${packages[@]}"; fi
  if $lacks_rust; then install_rust; fi
  if $lacks_tools; then install_tools; fi
  if $lacks_frameworks; then install_frameworks; fi
}
