# shellcheck shell=bash
# Installs what the scripts need, or says how to. It is sourced, from the top of the checkout.

fail() {
  echo "$0: $*" >&2
  exit 1
}

# A prefix that runs a command as root, with this user's PATH and settings of nodeyard.
as_root=()
if [ "$(id -u)" != 0 ]; then
  as_root=(sudo "--preserve-env=NODEYARD_HOME,NODEYARD_CACHE,NODEYARD_ISOLATED,KUBECONFIG" env "PATH=$PATH")
fi

need_packages() {
  command -v apt-get >/dev/null || fail "this script needs Debian or Ubuntu. Elsewhere, install these yourself: $*"
  local package missing=()
  for package in "$@"; do
    [ "$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  echo "Installing ${missing[*]}" >&2
  # Some other source of the user's may be broken. What matters is whether the install works.
  "${as_root[@]}" apt-get update --quiet=2 || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install --quiet=2 --no-install-recommends "${missing[@]}" >/dev/null
}

# What it takes to build nodeyard and run local machines.
need_basics() {
  command -v cargo >/dev/null || fail "install Rust 1.95 or later first: https://rustup.rs"
  need_packages gcc libc6-dev mmdebstrap debian-archive-keyring slirp4netns "$@"
  [ -d /proc/sys/net/bridge ] || "${as_root[@]}" modprobe br_netfilter
}

need_micromamba() {
  command -v micromamba >/dev/null ||
    fail "put micromamba on PATH first; it fetches the Kubernetes that the tests run: https://mamba.readthedocs.io"
}

target=${CARGO_TARGET_DIR:-$PWD/target}
export target
