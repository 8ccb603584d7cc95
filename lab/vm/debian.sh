#!/bin/bash
# Runs in the new root filesystem. Installs the archive's second newest kernel, and only fetches the newest.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive

# Emulation is slow, so the initramfs has only what this machine needs.
printf 'MODULES=list\nCOMPRESS=zstd\nCOMPRESSLEVEL=1\nRESUME=none\n' >/etc/initramfs-tools/conf.d/lab
printf '%s\n' virtio_pci virtio_blk ext4 >>/etc/initramfs-tools/modules

apt-get update
newest=$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/^ *Depends: linux-image-//p')
read -r old new < <(
    apt-cache pkgnames "linux-headers-${newest%%-*}-" | sed -n 's/^linux-headers-\(.*-cloud-amd64\)$/\1/p' |
        sort -V | grep -FxB1 "$newest" | xargs
)
[ -n "$new" ] || { echo "The archive has no kernel older than $newest."; exit 1; }
apt-get install --yes --no-install-recommends "linux-image-$old" "linux-headers-$old"
apt-get clean
apt-get install --yes --no-install-recommends --download-only linux-{image,headers}-cloud-amd64

# Packed again without compression, which would take the guest minutes to undo.
mkdir -p /opt/kernels
for deb in /var/cache/apt/archives/*.deb; do
    dpkg-deb --raw-extract "$deb" /tmp/unpacked
    dpkg-deb -Znone --build /tmp/unpacked /opt/kernels
    rm -r /tmp/unpacked
done
apt-get clean
echo "$old $new" >/opt/kernels/releases
