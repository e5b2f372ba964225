#!/bin/sh
# The last step of both recipes, run inside the image.
set -eu
# no_new_privs makes these bits useless in a sandbox, and unpacked on a host they would be a risk.
find / -xdev -type f -perm /6000 -exec chmod ug-s {} +
# A sandbox is disposable, so pip may install without a venv.
printf '[global]\nbreak-system-packages = true\n' >/etc/pip.conf
