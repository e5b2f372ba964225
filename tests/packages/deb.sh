#!/usr/bin/env bash
# deb.sh BUILD PACKAGE: installs it in a small Debian that runs systemd in a virtual machine, and uses it there.
set -euo pipefail

build=$1 package=$2
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
work=$(mktemp -d "$build/vm-XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
root=$work/root

libraries=$(dpkg-deb -f "$package" Depends | tr , '\n' | awk '{ print $1 }' | paste -sd,)
"$here/../../images/bootstrap.sh" "$root" "$libraries,systemd-sysv,dbus-user-session,libpam-systemd,adduser,man-db,apparmor"
cp "$package" "$root/pinfold.deb"
install "$here/guest.sh" "$root/guest"
cat >"$root/etc/systemd/system/guest.service" <<'UNIT'
[Unit]
After=multi-user.target
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
Type=oneshot
ExecStart=/guest
StandardOutput=file:/dev/ttyS0
UNIT
timeout 900 "$here/../vm/boot.sh" "$build" "$root" \
  'systemd.wants=guest.service systemd.mask=getty.target systemd.show_status=0' | tee "$work/console"
grep -q '^all passed' "$work/console"
