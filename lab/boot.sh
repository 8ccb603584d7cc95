#!/bin/bash
# PID 1 of one host: give it a private view of the kernel, then become systemd.
set -eu
[ $$ = 1 ]
name=$1 shared=$2
shift 2
cd "/run/lab/$name/root"
echo "$name" >/proc/sys/kernel/hostname

mount -t proc proc proc
mount --bind proc/sys proc/sys
mount -o remount,bind,ro proc/sys
mount --bind ../boot_id proc/sys/kernel/random/boot_id
[ ! -e proc/sysrq-trigger ] || mount --bind /dev/null proc/sysrq-trigger
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
# The host's own GPUs, driver and firmware stay out of sight.
for hidden in proc/driver sys/module sys/bus/pci/devices sys/firmware sys/class/infiniband sys/class/cxi; do
  [ ! -d $hidden ] || mount -t tmpfs -o mode=755 tmpfs $hidden
done
mount -t tmpfs -o mode=755 tmpfs run
mount --bind "$shared" srv/lab
if [ -n "${LAB_DEVICE_CGROUP:-}" ]; then
  mkdir -p run/cgroup/devices
  mount --bind "$LAB_DEVICE_CGROUP" run/cgroup/devices
fi
for lent in "$@"; do # NAME=FOLDER
  mkdir -p "opt/host/${lent%%=*}"
  mount --bind -o ro "${lent#*=}" "opt/host/${lent%%=*}"
done
# Slurm's records are the observer's evidence, and must outlast a full disk.
[ "$name" != ctl ] || for folder in var/log/slurm var/spool/slurmctld; do mount -t tmpfs -o mode=755 tmpfs $folder; done
mkdir run/lab-disk run/lab-bytecode
mount --bind .. run/lab-disk
mount --bind /run/lab/bytecode run/lab-bytecode

mount -t tmpfs -o mode=755 tmpfs dev
cp -a /dev/{null,zero,full,urandom,tty} dev/
cp -a /dev/urandom dev/random
# A cgroup tells devices apart by their numbers. These are of /dev/full and the real /dev/random, which no job misses.
case $name in *gpu*) for gpu in 0 1; do mknod -m 666 dev/nvidia$gpu c 1 $((7 + gpu)); done ;; esac
mkdir dev/{pts,shm}
mount -t devpts -o newinstance,ptmxmode=666,gid=5,mode=620 devpts dev/pts
mount -t tmpfs tmpfs dev/shm
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr

mkdir -p .old
pivot_root . .old
cd /
hash -r
umount -l /.old
# Slurm sees a reboot in the uptime, which a time namespace restarts. At 0 it would report no boot time.
uptime=$(($(cut -d. -f1 /proc/uptime) - 1))
exec unshare --time --boottime=-$uptime \
  setpriv --bounding-set=-sys_time,-sys_module,-sys_rawio,-syslog,-audit_control,-audit_read \
  env -i container=lab PATH="$PATH" /lib/systemd/systemd --unit=lab.target
