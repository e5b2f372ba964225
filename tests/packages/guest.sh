#!/bin/bash
# Runs as root in the virtual machine of deb.sh.
set -u
failed=0

# expect USER PATTERN COMMAND: in a login session of that user's, and in a project, as a home is not shared.
expect() {
  local said
  said=$(runuser -l "$1" -c "mkdir -p project; cd project; $3" 2>&1 | tr '\n' ' ')
  if [[ $said =~ $2 ]]; then echo "ok    $1: $3"; else echo "FAIL  $1: $3: $said" && failed=1; fi
}

dpkg -i /pinfold.deb
useradd -m -G pinfold-users member
useradd -m outsider
hog='dd if=/dev/zero of=/dev/null bs=128M count=1'
# shellcheck disable=SC2016
forks='for i in $(seq 20); do sleep 1 & done'

expect root '^active enabled' 'systemctl is-active pinfold; systemctl is-enabled pinfold'
expect root 'pinfold' "stat -c %U /var/lib/pinfold/artifacts"
expect root '^absent' 'test -e /usr/share/pinfold/apparmor/pinfold && ! test -L /etc/apparmor.d/pinfold && echo absent'
expect member '^pinfold member' 'pinfold run -c "hostname; touch made" && stat -c %U made'
for backend in namespace native; do
  expect member '"status":"out_of_memory"' "pinfold run --yes --backend $backend --json --memory 32M -- $hog"
  expect member 'the pids limit was hit' "pinfold run --yes --backend $backend --pids 8 -c '$forks'"
done
expect member 'member NoNewPrivs:.0' 'pinfold run --yes --backend native -c "id -un; grep NoNewPrivs /proc/self/status"'
expect member 'above the ceiling' 'pinfold run --memory 5G -- true'
expect outsider 'Join the group' 'pinfold run -- true'
expect root '^0 ' 'systemctl show pinfold -p NRestarts --value'

expect root 'reloaded' 'sed -i s/4GiB/5GiB/ /etc/pinfold/policy.toml && systemctl reload pinfold && sleep 2 && echo reloaded'
expect member '^larger' 'pinfold run --memory 5G -- echo larger'
expect root 'failed.* active' 'echo "[" >>/etc/pinfold/policy.toml; systemctl reload pinfold; systemctl is-active pinfold'
expect root 'Intact' "sed -i '\$d' /etc/pinfold/policy.toml; systemctl restart pinfold; pinfold audit verify"
expect member '"status":"out_of_memory"' "pinfold run --json --memory 32M -- $hog"
expect member 'idle-timeout' 'man pinfold-sandbox-create'

# With no system daemon, a private one and a user's own each get a scope.
systemctl stop pinfold
rm -r /run/pinfold
for user in root outsider; do
  expect $user '"status":"out_of_memory"' "pinfold run --json --memory 32M -- $hog"
  # This machine's kernel has no overlayfs loaded, so the image cannot be run.
  expect $user '^tiny:latest sha256:' 'tar -C / -c usr/bin/true | pinfold image import - tiny 2>/dev/null'
done
# shellcheck disable=SC2016
expect outsider 'pinfold-[0-9]+\.scope/pinfold-daemon' \
  'pinfold serve & until pinfold status >/dev/null 2>&1; do sleep 1; done; cat /proc/$!/cgroup; kill $!; wait'
expect root '^inactive.* audit ' 'dpkg -P pinfold >/dev/null; systemctl is-active pinfold; ls /var/lib/pinfold'
((failed)) || echo "all passed"
sleep 1
