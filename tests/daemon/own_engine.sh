#!/bin/bash
# own_engine.sh COMMAND...: runs a test's own container engine until SIGTERM, and then leaves nothing of it.
# The engine gets its own processes, and takes a new cgroup below ours for the root of each v1 hierarchy.
set -eu

if [[ $1 == --inside ]]; then
  shift
  for pair in $OWN_GROUPS; do mount --bind "${pair#*=}" "${pair%%=*}"; done
  # crun refuses a host that has both versions.
  if mountpoint -q /sys/fs/cgroup/unified; then umount /sys/fs/cgroup/unified; fi
  "$@"
  exit
fi

OWN_GROUPS=
while IFS=: read -r _ controllers own; do
  hierarchy=/sys/fs/cgroup/${controllers#name=}
  [[ -n $controllers && -d $hierarchy ]] || continue
  group=$hierarchy$own/pinfold-engine-$$
  mkdir "$group"
  if [[ $controllers == cpuset ]]; then cp "$hierarchy$own"/cpuset.{cpus,mems} "$group"; fi
  OWN_GROUPS+=" $hierarchy=$group"
done </proc/self/cgroup
export OWN_GROUPS

(
  for pair in $OWN_GROUPS; do echo "$BASHPID" >"${pair#*=}/cgroup.procs"; done
  exec setpriv --pdeathsig KILL unshare --mount --propagation slave ${OWN_GROUPS:+--cgroup} --pid --kill-child \
    --mount-proc "$0" --inside "$@"
) &
trap 'kill -KILL $!' TERM
wait || true
for pair in $OWN_GROUPS; do
  for _ in $(seq 200); do
    find "${pair#*=}" -depth -type d -delete 2>/dev/null && break
    sleep 0.05
  done
done
