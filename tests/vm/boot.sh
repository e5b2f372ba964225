#!/usr/bin/env bash
# boot.sh BUILD ROOT KERNEL-ARGUMENTS: boots the folder ROOT on Debian's own kernel, under QEMU's software emulation
# and with no network. The console goes to stdout, and the disk beside ROOT.
set -euo pipefail

tools=$1/vm-tools root=$2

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

/usr/sbin/mke2fs -q -t ext4 -d "$root" "$root.disk" 2G >/dev/null

PATH=$tools/usr/bin:$PATH LD_LIBRARY_PATH=$tools/usr/lib/x86_64-linux-gnu:$tools/lib/x86_64-linux-gnu \
  qemu-system-x86_64 -accel tcg -smp 2 -m 2G -nodefaults -display none -serial stdio -nic none -no-reboot \
  -L "$tools/usr/share/qemu" -L "$tools/usr/share/seabios" -kernel "$tools"/boot/vmlinuz-* \
  -drive "file=$root.disk,format=raw,if=none,id=disk,cache=unsafe" -device nvme,drive=disk,serial=1 \
  -append "root=/dev/nvme0n1 rootwait rw console=ttyS0 loglevel=0 panic=-1 $3" </dev/null
