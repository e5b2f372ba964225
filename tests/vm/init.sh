#!/bin/bash
# The virtual machine's first process. When it exits, the kernel panics, and QEMU ends.
export PATH=/usr/sbin:/usr/bin CI=true PINFOLD_TEST_MAY_SET_CLOCK=1
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mount -t cgroup2 cgroup /sys/fs/cgroup
ln -s /proc/self/fd /dev/fd
echo '+cpu +memory +pids' >/sys/fs/cgroup/cgroup.subtree_control
uname -r
bash /command
echo "the tests exited with $?"
sleep 0.2
