#!/bin/sh
# apparmor.sh enable|disable: the package's scripts run this to put its AppArmor profile in force, or take it out.
#
# The profile is not shipped in /etc/apparmor.d, as a parser older than AppArmor 4 would fail on it at every boot.
# Such a host does not need it.
set -e
shipped=/usr/share/pinfold/apparmor/pinfold
link=/etc/apparmor.d/pinfold

# A file of that name that is not our link is the administrator's own.
if [ -e "$link" ] && [ "$(readlink "$link")" != "$shipped" ]; then exit 0; fi

if [ "$1" = disable ]; then
  [ -L "$link" ] || exit 0
  if aa-enabled -q 2>/dev/null; then apparmor_parser --remove "$link" 2>/dev/null || true; fi
  rm "$link"
elif apparmor_parser --skip-kernel-load --skip-cache "$shipped" >/dev/null 2>&1; then
  ln -sf "$shipped" "$link"
  if aa-enabled -q 2>/dev/null && ! apparmor_parser --replace --skip-cache "$link"; then
    echo "pinfold: $link could not be loaded, so a daemon that a user starts may be unable to build sandboxes" >&2
  fi
fi
