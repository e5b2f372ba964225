#!/usr/bin/env bash
# run.sh BUILD IMAGE FILTER: runs those tests in a virtual machine with cgroup v2.
# IMAGE is the root file system to start from.
set -euo pipefail

build=$1 image=$2 filter=$3
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

if [[ $(uname -m) != x86_64 || ! -d $image ]] || ((EUID != 0)) || ! command -v apt-get >/dev/null; then
  echo "needs root on x86-64 Debian, and the image of ./dev image"
  [[ ${CI:-} == true ]] && exit 1
  exit 77
fi

work=$(mktemp -d "$build/vm-XXXXXX")
trap 'rm -rf "$work"' EXIT
root=$work/root
cp -a --reflink=auto "$image" "$root"
programs=("$build"/bin/* "$build/tests/pinfold-tests" "$build/tests/probe" /usr/bin/mount)
mapfile -t libraries < <(ldd "${programs[@]}" 2>/dev/null | awk '$2 == "=>" { print $3 }' | sort -u)
for file in "${programs[@]}" "${libraries[@]}"; do [[ -e $root/$file ]] || install -D "$file" "$root/$file"; done
install "$here/init.sh" "$root/init"
# An image leaves this file to whatever runs it. A host has one.
echo "127.0.0.1 localhost" >"$root/etc/hosts"
printf '%q ' "$build/tests/pinfold-tests" "--gtest_filter=$filter" --gtest_color=no >"$root/command"
"$here/boot.sh" "$build" "$root" init=/init | tee "$work/console"
grep -q '^\[  PASSED  \] [1-9]' "$work/console"
grep -q '^the tests exited with 0' "$work/console"
