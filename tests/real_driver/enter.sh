#!/bin/bash
# PID 1 of new namespaces: run a shell command in an overlay of a Debian root filesystem.
# Arguments: the root filesystem, the folder that keeps the changes, the command.
set -eu
[ $$ = 1 ]
cd "$2"
mkdir -p upper work root shared
mount -t overlay overlay -o "lowerdir=$1,upperdir=upper,workdir=work" root
mount -t proc -o ro proc root/proc
[ ! -d root/proc/driver ] || mount -t tmpfs tmpfs root/proc/driver
mount -t tmpfs -o mode=755 tmpfs root/run
mount -t tmpfs -o mode=755 tmpfs root/dev
cp -a /dev/{null,zero,random,urandom} root/dev
ln -s /proc/self/fd root/dev/fd
mkdir -p root/srv/lab
mount --bind shared root/srv/lab
cp --remove-destination /etc/resolv.conf /etc/hosts root/etc
# Whatever a package's scripts try, they cannot load a module into this machine's kernel.
exec nice -n 5 setpriv --bounding-set=-sys_module,-sys_boot,-sys_rawio chroot root \
  env -i PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 DEBIAN_FRONTEND=noninteractive "http_proxy=${http_proxy-}" bash -ec "$3"
