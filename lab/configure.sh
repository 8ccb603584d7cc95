#!/bin/bash
# Runs chrooted in the layer that all hosts of one lab share. Arguments: the node list, then lines for slurm.conf.
set -eu
[ -d /opt/lab/lab/files ]
nodes=$1
shift

cp -r /opt/lab/lab/files/. /
chmod 440 /etc/sudoers.d/admin
chmod 644 /etc/ssh/lab_authorized_keys
rm -f /etc/resolv.conf /usr/sbin/policy-rc.d
: >/etc/fstab
sed -i 's/^hosts:.*/hosts: files/' /etc/nsswitch.conf
mkdir -p /srv/lab /var/spool/slurm{d,ctld} /var/log/slurm
python3 -m compileall -q /opt/lab/lab/gpu /opt/lab/lab/__init__.py /usr/lib/python3/dist-packages/lab_bytecode.py

usermod -p '*' root
for user in admin jobuser probeuser; do useradd -m -p '*' -s /bin/bash $user; done
head -c 1024 /dev/urandom >/etc/munge/munge.key

sed -i "s/@NODES@/$nodes/" /etc/slurm/slurm.conf
case $(slurmd -V) in *' 22.'* | *' 24.'*) ;; *)
  # The observer needs each job's start in the log, and 26.05 logs those by backfill only with these.
  printf '%s\n' DebugFlags=HetJob SlurmctldDebug=verbose >>/etc/slurm/slurm.conf ;;
esac
printf '%s\n' "$@" >>/etc/slurm/slurm.conf
# Jobs are not confined. 22.05 cannot be told so, but its v1 plugin stays idle.
case $(slurmd -V) in *' 22.'*) plugin=cgroup/v1 ;; *) plugin=disabled ;; esac
echo "CgroupPlugin=$plugin" >/etc/slurm/cgroup.conf

# Boot only what lab.target wants, and nothing that touches the shared kernel.
shopt -s nullglob
cd /etc/systemd/system
rm -rf ./*.wants
for unit in /lib/systemd/system/{sysinit,timers,local-fs,sockets}.target.wants/*; do
  case ${unit##*/} in
    systemd-journald.s* | systemd-journald-dev-log.socket | dbus.socket) ;;
    *) ln -sf /dev/null "${unit##*/}" ;;
  esac
done
for unit in systemd-{remount-fs,networkd,timesyncd}.service; do ln -sf /dev/null $unit; done
