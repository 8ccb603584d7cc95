"""A small Debian machine under QEMU, for what namespaces cannot show: a real boot loader and real kernels."""
