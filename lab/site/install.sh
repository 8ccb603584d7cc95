#!/bin/bash
# Runs chrooted, once for each Debian release, and makes the site's layer: slurmdbd and its database.
set -eu
[ -d /opt/lab/lab/site ]
printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d # no daemon starts
chmod 755 /usr/sbin/policy-rc.d

# The database is copied into memory at each start of a lab, so it is kept small.
mkdir -p /etc/mysql/mariadb.conf.d
cat >/etc/mysql/mariadb.conf.d/90-lab.cnf <<END
[mysqld]
skip_networking
innodb_log_file_size=4M
innodb_buffer_pool_size=32M
innodb_undo_tablespaces=0
innodb_use_native_aio=0
innodb_flush_method=fsync
END

export DEBIAN_FRONTEND=noninteractive
apt-get update
apt-get install --yes --no-install-recommends slurmdbd slurm-wlm-mysql-plugin mariadb-server liblua5.1-0
apt-get clean
