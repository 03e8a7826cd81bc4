# shellcheck shell=bash
# Functions that the other scripts share. Source this file from the repository's root.
#
# A program that Debian lacks is installed into a directory of its own under $tools. The file
# `installed` there lists its packages, so that it is installed again only when that list changes.

tools=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}/tmp")

# is_installed NAME PACKAGE...: succeeds if $tools/NAME has exactly these packages.
is_installed() {
  [[ -f $tools/$1/installed && $(<"$tools/$1/installed") == "${*:2}" ]]
}

# begin_install NAME PACKAGE...: makes $tools/NAME an empty directory.
begin_install() {
  echo "Installing ${*:2}" >&2
  # The tests run these programs as another user.
  umask 022
  rm -rf "${tools:?}/$1"
  mkdir -p "$tools/$1"
}

# finish_install NAME PACKAGE...: records the packages for is_installed.
finish_install() {
  echo "${*:2}" >"$tools/$1/installed"
}

# npm_install NAME PACKAGE...: installs into $tools/NAME, and runs no install script of any package.
npm_install() {
  npm install --prefix "$tools/$1" --ignore-scripts --no-audit --no-fund --loglevel error "${@:2}" >&2
}

# install_from_npm NAME PACKAGE...: all the steps above, for a directory that has only npm packages.
install_from_npm() {
  is_installed "$@" && return
  begin_install "$@"
  npm_install "$@"
  finish_install "$@"
}

# require_micromamba WHY: stops the script, with advice, unless micromamba is on the PATH.
require_micromamba() {
  command -v micromamba >/dev/null && return
  echo "$1" >&2
  echo "Install micromamba, put it on the PATH, and try again. Its manual explains how:" >&2
  echo "    https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
  exit 1
}

# conda_install NAME PACKAGE...: installs from conda-forge. The programs are in $tools/NAME/conda/bin.
conda_install() {
  micromamba create --quiet --yes --prefix "$tools/$1/conda" --channel conda-forge "${@:2}" >&2
}
