#!/usr/bin/env bash
# run.sh BUILD IMAGE FILTER: runs those tests on Debian's own kernel with cgroup v2, under QEMU's software emulation
# and with no network. IMAGE is the root file system to start from.
set -euo pipefail

build=$1 image=$2 filter=$3
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
tools=$build/vm-tools

if [[ $(uname -m) != x86_64 || ! -d $image ]] || ((EUID != 0)) || ! command -v apt-get >/dev/null; then
  echo "needs root on x86-64 Debian, and the image of ./dev image"
  [[ ${CI:-} == true ]] && exit 1
  exit 77
fi

# Unpacked here, not installed: a kernel would change how the host boots, and QEMU conflicts with a newer qemu-utils.
if [[ ! -e $tools/complete ]]; then
  rm -rf "$tools"
  mkdir -p "$tools/packages"
  mapfile -t missing < <(apt-get -s install --no-install-recommends qemu-system-x86 | awk '$1 == "Inst" { print $2 }')
  kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '$1 == "Depends:" { print $2 }')
  (cd "$tools/packages" && apt-get -qq -o APT::Sandbox::User=root download "$kernel" "${missing[@]}")
  for package in "$tools"/packages/*.deb; do dpkg-deb -x "$package" "$tools"; done
  rm -r "$tools/packages"
  touch "$tools/complete"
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
/usr/sbin/mke2fs -q -t ext4 -d "$root" "$work/disk" 2G >/dev/null

PATH=$tools/usr/bin:$PATH LD_LIBRARY_PATH=$tools/usr/lib/x86_64-linux-gnu:$tools/lib/x86_64-linux-gnu \
  qemu-system-x86_64 -accel tcg -smp 2 -m 2G -nodefaults -display none -serial stdio -nic none -no-reboot \
  -L "$tools/usr/share/qemu" -L "$tools/usr/share/seabios" -kernel "$tools"/boot/vmlinuz-* \
  -drive "file=$work/disk,format=raw,if=none,id=disk,cache=unsafe" -device nvme,drive=disk,serial=1 \
  -append 'root=/dev/nvme0n1 rootwait rw init=/init console=ttyS0 loglevel=0 panic=-1' </dev/null | tee "$work/console"
grep -q '^\[  PASSED  \] [1-9]' "$work/console"
grep -q '^the tests exited with 0' "$work/console"
