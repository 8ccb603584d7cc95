---
# Made by `make docs` from roles/nvidia_driver/meta/argument_specs.yml.

# `prepared` only downloads. `installed` prepares and installs. `accepted` makes a new kernel the default, once it runs.
# `rolled_back` undoes the last install. `cleaned` ends it, and removes the copies of older changes. One of `prepared`,
# `installed`, `accepted`, `rolled_back`, `cleaned`.
nvidia_driver_state: "installed"

# Required to prepare or install: a branch (`"580"`) or a full version, in quotes; or `previous`, for what the node had
# before its last cleaned install. If it is set for a rollback, only an install of this version is undone.
nvidia_driver_version: null

# A kernel to install with the driver: a release as `uname -r` prints it, or `latest`. Only the next boot starts it,
# until the state `accepted`. By default the kernel never changes.
nvidia_driver_kernel: null

# The full version that a branch must resolve to, by the `resolution_key` of an earlier result.
nvidia_driver_resolved: {}

# The package source. By default, the one that the node has. One of `nvidia`, `ubuntu`, `ubuntu-server`, `debian`.
# nvidia_driver_source:

# The kernel modules' flavour. By default, the one that the node has. One of `open`, `proprietary`.
# nvidia_driver_flavour:

# How the modules are made. By default, as on the node. One of `dkms`, `precompiled`.
# nvidia_driver_modules:

# The site's own package names, over the built-in ones.
nvidia_driver_names: {}

# Go ahead though the node will reboot into another kernel. A rollback cannot undo that.
nvidia_driver_allow_kernel_change: false

# Go ahead even if no way back can be prepared.
nvidia_driver_allow_no_rollback: false

# The longest that the role may take, with the download and the module's build.
nvidia_driver_timeout: "1h"
