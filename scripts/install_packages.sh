#!/bin/sh
# Installs those of the given Debian or Ubuntu packages that are missing. On other systems it only lists them.
set -eu

if ! command -v dpkg-query >/dev/null; then
  echo "This needs your system's equivalents of these Debian packages: $*"
  exit 0
fi

missing=
for package in "$@"; do
  [ "$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
    missing="$missing $package"
done
[ -n "$missing" ] || exit 0

echo "Installing with apt-get:$missing"
as_root=
[ "$(id -u)" = 0 ] || as_root=sudo
$as_root apt-get update -qq
# shellcheck disable=SC2086
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing >/dev/null
