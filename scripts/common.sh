# shellcheck shell=bash
# Sourced by the other scripts. It moves to the repository's root.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# Runs a command as root: directly, or through sudo.
as_root() {
  if [[ $EUID -eq 0 ]]; then "$@"; else sudo "$@"; fi
}

# Whether as_root can work. It may ask for the user's password.
can_be_root() {
  [[ $EUID -eq 0 ]] || { command -v sudo >/dev/null && sudo true; }
}

# Installs those of the named Debian packages that are missing.
install_packages() {
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  [[ ${#missing[@]} -gt 0 ]] || return 0
  if ! command -v apt-get >/dev/null || ! can_be_root; then
    echo "These Debian packages are missing, and installing them needs apt-get and root:" \
      "${missing[*]}" >&2
    return 1
  fi
  echo "Installing ${missing[*]}"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# from_conda_forge NAME PACKAGE...: installs the packages once, into the cache, and puts them on PATH.
from_conda_forge() {
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/berth/$1
  if [[ ! -e $prefix/complete ]]; then
    if ! command -v micromamba >/dev/null; then
      echo "micromamba is needed, to install ${*:2} from conda-forge." >&2
      return 1
    fi
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "${@:2}"
    touch "$prefix/complete"
  fi
  export PATH=$prefix/bin:$PATH
}

# unpack FOLDER PACKAGE PROGRAM: without installing the package, which would start a server.
unpack() {
  if command -v "$3" >/dev/null || [[ -x $1/usr/bin/$3 ]]; then return; fi
  mkdir -p "$1"
  (cd "$1" && apt-get download -qq "$2" && dpkg-deb -x "$2"_*.deb .) ||
    echo "No $3: the tests that need it will be skipped."
}

# install_test_tools BUILD_FOLDER: the programs that the tests run.
install_test_tools() {
  install_packages crun skopeo umoci busybox-static
  # For the client libraries, `berth top`, HTTP and the web page.
  install_packages git tmux python3-protobuf python3-pip python3-setuptools python3-venv python3-wheel \
    curl openssl groff-base chromium chromium-driver python3-selenium
  unpack "$1/tools" docker-registry docker-registry
  unpack "$1/tools" prometheus promtool
}
