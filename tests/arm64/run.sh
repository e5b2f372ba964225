#!/usr/bin/env bash
# run.sh BUILD: links the launcher, init and their helpers for arm64. The libraries are unpacked into BUILD, with
# package lists of its own, so that the host gains no second architecture.
set -euo pipefail

build=$1
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
libraries=$build/libraries

if [[ ! -e $libraries/complete || ! -e $libraries/usr/include/archive.h ]]; then
  mkdir -p "$build/lists/partial" "$libraries"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
    -o Dir::State::Lists="$build/lists" -o Dir::State::Status=/dev/null -o Dir::Cache="$build")
  "${apt[@]}" update || echo "some package lists could not be updated" >&2
  (cd "$build" && "${apt[@]}" download libcap-dev libcap2 libssl-dev libarchive-dev libbz2-dev liblzma-dev libzstd-dev zlib1g-dev)
  for package in "$build"/*.deb; do dpkg-deb -x "$package" "$libraries"; done
  # Some of their links are absolute.
  find "$libraries" -lname '/*' -printf '%l %p\n' | while read -r target link; do ln -sf "$libraries$target" "$link"; done
  touch "$libraries/complete"
fi

PKG_CONFIG_SYSROOT_DIR=$libraries PKG_CONFIG_LIBDIR=$libraries/usr/lib/aarch64-linux-gnu/pkgconfig \
  cmake -S "$here" -B "$build" -G Ninja --log-level=WARNING -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_LIBRARY_PATH="$libraries/usr/lib/aarch64-linux-gnu"
ninja -C "$build" -j "$(nproc)"
for program in launcher init guard changes images layers meter recorder; do
  readelf -h "$(find "$build/isolation" -type f -name "pinfold-$program")" | grep 'Machine: *AArch64'
done
