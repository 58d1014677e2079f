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
