---
argument_specs:
  main:
    short_description: Prepare, install or roll back the NVIDIA driver's packages
    options:
      nvidia_driver_state:
        type: str
        default: installed
        choices: [prepared, installed, accepted, rolled_back, cleaned]
        description: >-
          `prepared` only downloads. `installed` prepares and installs. `accepted` makes a new kernel the default, once
          it runs. `rolled_back` undoes the last install. `cleaned` ends it, and removes the copies of older changes.
      nvidia_driver_version:
        type: raw
        description: >-
          Required to prepare or install: a branch (`"580"`) or a full version, in quotes; or `previous`, for what the
          node had before its last cleaned install. If it is set for a rollback, only an install of this version is undone.
      nvidia_driver_kernel:
        type: str
        description: >-
          A kernel to install with the driver: a release as `uname -r` prints it, or `latest`. Only the next boot starts
          it, until the state `accepted`. By default the kernel never changes.
      nvidia_driver_resolved:
        type: dict
        default: {}
        description: The full version that a branch must resolve to, by the `resolution_key` of an earlier result.
      nvidia_driver_source:
        type: str
        choices: [nvidia, ubuntu, ubuntu-server, debian]
        description: The package source. By default, the one that the node has.
      nvidia_driver_flavour:
        type: str
        choices: [open, proprietary]
        description: The kernel modules' flavour. By default, the one that the node has.
      nvidia_driver_modules:
        type: str
        choices: [dkms, precompiled]
        description: How the modules are made. By default, as on the node.
      nvidia_driver_names:
        type: dict
        default: {}
        description: The site's own package names, over the built-in ones.
      nvidia_driver_allow_kernel_change:
        type: bool
        default: false
        description: Go ahead though the node will reboot into another kernel. A rollback cannot undo that.
      nvidia_driver_allow_no_rollback:
        type: bool
        default: false
        description: Go ahead even if no way back can be prepared.
      nvidia_driver_timeout:
        type: raw
        default: 1h
        description: The longest that the role may take, with the download and the module's build.
