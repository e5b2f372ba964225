#!/usr/bin/env bash
# build.sh FOLDER: makes pinfold-base:local from this host's Debian mirror, with no registry. It is unpacked under
# FOLDER for the namespace back end, and imported into Docker if an engine answers.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
name=pinfold-base:local

mkdir -p "$1"
work=$(mktemp -d "$1/.building-XXXXXX")
trap 'rm -rf "$work"' EXIT
# shellcheck disable=SC2016 # mmdebstrap gives the hook its $1.
"$here/bootstrap.sh" - "$(paste -sd, "$here/packages.txt")" --format=tar \
  --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
  --dpkgopt='path-exclude=/usr/share/locale/*' \
  --customize-hook='chroot "$1" sh -c "$(cat '"${here@Q}"'/finish.sh)"' >"$work/root.tar"

if docker version >/dev/null 2>&1; then
  docker import "$work/root.tar" "$name" >/dev/null
  echo "image: $name is in Docker"
else
  echo "image: no Docker engine answers, so $name is for the namespace back end only"
fi
mkdir -m 755 "$work/root"
tar -xpf "$work/root.tar" -C "$work/root" --exclude='./dev/*'
[[ ! -e $1/$name ]] || mv "$1/$name" "$work/old"
mv "$work/root" "$1/$name"
echo "image: $name is in $1"
