#!/usr/bin/env bash
# bootstrap.sh TARGET PACKAGES [MMDEBSTRAP OPTIONS]: a small Debian 12 with those packages, from this host's mirror.
set -euo pipefail

sudo=()
((EUID == 0)) || sudo=(sudo)

# The host's own sources if it has them in the usual place, else mmdebstrap's default.
sources=()
for file in /etc/apt/sources.list.d/debian.sources /etc/apt/sources.list; do
  if grep -qs '^[^#]*bookworm' "$file"; then
    sources=("$file")
    break
  fi
done

"${sudo[@]}" mmdebstrap --quiet --variant=apt --include="$2" "${@:3}" bookworm "$1" "${sources[@]}" </dev/null
