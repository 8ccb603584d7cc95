#!/bin/bash
# Runs chrooted, after the lab's own configure.sh. Arguments: the GPU nodes, then lines for slurm.conf.
set -eu
[ -d /opt/lab/lab/site/files ]
nodes=$1
shift

cp -r /opt/lab/lab/site/files/. /
cd /etc/site
sed -i "s/@NODES@/$nodes/; s/@PHYSICS@/$(cut -d, -f1,2 <<<"$nodes")/" slurm/slurm.conf gpus.conf
if [ -n "${LAB_DEVICE_CGROUP:-}" ]; then
  printf '%s\n' CgroupPlugin=cgroup/v1 CgroupMountpoint=/run/cgroup ConstrainDevices=yes >slurm/cgroup.conf
  sed -i 's|^TaskPlugin=.*|TaskPlugin=task/cgroup|' slurm/slurm.conf
else
  cp /etc/slurm/cgroup.conf slurm/
fi
sed -En "/^(DebugFlags|SlurmctldDebug)=/p" /etc/slurm/slurm.conf >>slurm/slurm.conf
printf '%s\n' "$@" >>slurm/slurm.conf
chown slurm: slurm/slurmdbd.conf
chmod 600 slurm/slurmdbd.conf

# Only the controller gets these files, when it first boots.
rm /etc/slurm/{slurm,gres,cgroup}.conf
echo 'SLURMD_OPTIONS="--conf-server ctl"' >/etc/default/slurmd
