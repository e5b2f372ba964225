#!/usr/bin/env bash
# wheel.sh WHAT: installs a wheel, or a git URL, in a clean venv outside the checkout, and runs a command by each way.
set -euo pipefail

[[ $1 != *.whl || $1 == *-manylinux_2_*.whl ]]
work=$(mktemp -d /var/tmp/pinfold-wheel-XXXXXX)
trap 'rm -rf "$work"' EXIT
mkdir "$work/workspace"
cd "$work/workspace"
/usr/bin/python3 -m venv "$work/venv"
"$work/venv/bin/pip" install -q "$1"
clean=(env -i PATH=/usr/bin "PINFOLD_STATE_DIR=$work/state")
[[ $("${clean[@]}" "$work/venv/bin/pinfold" run -- hostname) == pinfold ]]
[[ $("${clean[@]}" "$work/venv/bin/python" -c 'import pinfold; print(pinfold.run("hostname").stdout.text)') == pinfold ]]

# The gateway comes with it, and says what it lacks.
[[ $("${clean[@]}" "$work/venv/bin/python" -m pinfold.gateway 2>&1) == *'install pinfold[gateway]'* ]]

# A host without one of the libraries: the launcher is made to want one by a name that nothing has.
sed -i 's/libcap\.so/libc4p.so/' "$work"/venv/lib/*/site-packages/pinfold/bin/pinfold-launcher
for way in "pinfold run -- true" "python -c __import__('pinfold').run('true')"; do
  read -ra words <<<"$work/venv/bin/$way"
  [[ $("${clean[@]}" "${words[@]}" 2>&1) == *libc4p.so* ]]
done
echo "$1: works"
