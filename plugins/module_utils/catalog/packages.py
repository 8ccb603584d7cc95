"""The findings of packages/. Each call gives its own, more specific, action."""

from __future__ import annotations

from .entry import Catalog, Entry, Section

CATALOG = Catalog(
    Section(
        "Before the packages change",
        Entry(
            "system_unsupported",
            "fail",
            "The node has neither apt nor dnf 4.",
            "Give the site's own install and rollback tasks.",
        ),
        Entry(
            "driver_not_packaged",
            "fail",
            "The driver's module does not come from a known package, as after the .run installer.",
            "Give the site's own install tasks, or set driver_update_package_names.",
        ),
        Entry(
            "source_unknown",
            "fail",
            "There is no driver to go by, this system has no such source, or the driver's "
            "[origin](packages.md#whose-packages-the-node-has) is not known.",
            "Set driver_update_source, or name the origin in driver_update_package_names.",
        ),
        Entry(
            "flavour_unclear",
            "fail",
            "The module's licence and the packages' names disagree on whether the driver is open or proprietary.",
            "Set driver_update_flavour, or rebuild the module.",
        ),
        Entry(
            "cannot_hold",
            "fail",
            "dnf's versionlock plugin is missing or disabled, so a later upgrade could split the driver.",
            "Install python3-dnf-plugin-versionlock, and enable it.",
        ),
        Entry(
            "packages_broken",
            "fail",
            "An earlier package operation, or a change to another driver, was left unfinished.",
            "Finish it as the finding says, and run again.",
        ),
        Entry(
            "kernel_change_pending",
            "fail",
            "The node would reboot into another kernel than the one that it runs.",
            "Make the running kernel the boot default, update the kernel first, or allow the change.",
            only_warns="if the change is allowed",
        ),
        Entry(
            "headers_missing",
            "fail",
            "DKMS has no headers for the kernel that will boot.",
            "Install the package that the finding names.",
        ),
        Entry(
            "signing_key_not_enrolled",
            "fail",
            "The kernel loads only signed modules, and DKMS's key is not enrolled. After `mokutil "
            "--disable-validation`, Secure Boot does not demand signatures.",
            "Enrol the key with mokutil --import, or use precompiled modules.",
        ),
        Entry(
            "flavour_unsupported",
            "fail",
            "The branch has no module of this flavour, or that flavour does not support these GPUs.",
            "Give this node the other flavour.",
        ),
        Entry(
            "gpu_support_unconfirmed",
            "warn",
            "NVIDIA lists this model of GPU only from a later branch.",
            "Watch the canary, or choose that branch.",
        ),
        Entry(
            "dependent_source_missing",
            "fail",
            "A DKMS module that uses the driver must be rebuilt, and has no source in `/usr/src`.",
            "Install its package again, or take it out with dkms remove.",
        ),
        Entry(
            "repository_unreachable",
            "fail",
            "A repository's index could not be fetched.",
            "Repair or disable that repository, or ask for a full version.",
            only_warns="if the full version is known",
        ),
        Entry(
            "version_unavailable",
            "fail",
            "The source has no module package of this version.",
            "Choose a version that the finding lists, or add a repository that has this one.",
        ),
        Entry(
            "version_excluded",
            "fail",
            "The site's [pins, excludes or priorities](packages.md#pins-excludes-and-priorities) leave out this "
            "version.",
            "Choose another version, or change those settings.",
        ),
        Entry(
            "versions_left_out",
            "warn",
            "The site's pins, excludes or priorities leave out newer versions of the branch.",
            "Nothing, if that is meant.",
        ),
        Entry(
            "package_missing",
            "fail",
            "No repository has a tool or a companion, such as Fabric Manager, at the driver's version.",
            "Choose another version. If the package was renamed, set driver_update_package_names.",
        ),
        Entry(
            "dependencies_unsolvable",
            "fail",
            "apt or dnf cannot install the packages together. The message has its explanation.",
            "Bring the repositories into step with each other, or choose another version.",
        ),
        Entry(
            "transaction_changes_kernel",
            "fail",
            "The install would change a kernel package.",
            "Update the kernel first, or choose a driver that is built for this one.",
        ),
        Entry(
            "transaction_removes_unrelated",
            "fail",
            "The install would remove a package that needs the old driver.",
            "Remove that package, or replace it with a version that accepts the new driver.",
        ),
        Entry(
            "transaction_breaks_hold",
            "fail",
            "The install would change a package that the site holds.",
            "Update that package first, or release its hold.",
        ),
        Entry(
            "transaction_brings_other_driver",
            "fail",
            "The packages are transitional, and would bring in another version or flavour.",
            "Ask for that version and flavour if you want them, or choose another.",
        ),
        Entry(
            "packages_empty",
            "fail",
            "The packages hold neither a kernel module nor its source.",
            "Choose the other flavour, or another version.",
        ),
        Entry(
            "disk_space_low",
            "fail",
            "There is no room for the package copies, the files, the module's build (1 GiB), a kernel or the "
            "initramfs.",
            "Free some space where the finding says.",
            classes=("not begun",),
        ),
        Entry(
            "download_failed",
            "fail",
            "A package file is missing, damaged or not signed by a known key.",
            "Check the mirror and its signing key, and run again.",
        ),
        Entry(
            "no_way_back",
            "fail",
            "The change could not be undone, or a rollback has nothing to go back with. An old package has no copy, "
            "or the site gives no tasks to undo its own.",
            "Put the package among the copies, or set driver_update_rollback_tasks or driver_update_undo_tasks. To "
            "update with no way back, set driver_update_allow_no_rollback.",
            only_warns="if a package has no copy and that is allowed",
        ),
        Entry(
            "nvml_link_lost",
            "fail",
            "slurmd needs `libnvidia-ml.so` to find the GPUs, and the new packages lack it.",
            "Install Slurm 24.05.5 or later, or make the link that the finding gives.",
            only_warns="in check mode before the download",
        ),
        Entry(
            "no_previous",
            "fail",
            "The node was asked to [go back](packages.md#going-back-after-acceptance), and keeps no accepted change "
            "that it can undo.",
            "Update it to the version that you want.",
        ),
        Entry(
            "previous_outdated",
            "fail",
            "The node was asked to go back, but its packages, or the kernel of a precompiled module, have changed "
            "since the update.",
            "Do as the finding says, or update it to the version that you want.",
        ),
        intro="Most of these come while an update [is prepared](packages.md), before the node is taken from its "
        "jobs. `gpu_unsupported` can come here too.",
    ),
    Section(
        "While the packages change",
        Entry(
            "plan_stale",
            "fail",
            "The node's packages, holds or boot kernel changed after the update was planned.",
            "Find out why, then run the update afresh.",
            classes=("not begun",),
        ),
        Entry(
            "copies_missing",
            "fail",
            "A [copy of a package](packages.md#rollback), or the record of the install, is gone or has changed.",
            "Put it back. If the install has not begun, running again fetches the packages.",
            classes=("not begun",),
        ),
        Entry(
            "transaction_failed",
            "fail",
            "apt, dpkg, dnf or rpm failed, often while the module was built.",
            "Read the log, which ends with DKMS's make.log.",
        ),
        Entry(
            "module_missing",
            "fail",
            "The packages are installed, but the kernel that will boot has no NVIDIA module.",
            "Read the log for the build's error. The driver may not support this kernel.",
        ),
        Entry(
            "module_mismatch",
            "fail",
            "The kernel that will boot would load a module of another version or flavour.",
            "Read the log for a failed build. If no package owns that file, remove it and run depmod.",
        ),
        Entry(
            "module_unsigned",
            "fail",
            "The kernel loads only signed modules, and the new one is not signed.",
            "Set up signing in /etc/dkms/framework.conf, or use precompiled modules.",
        ),
        Entry(
            "dependent_module_failed",
            "fail",
            "A DKMS module that uses the driver could not be rebuilt.",
            "Read the log, and install a version of that module which supports this driver.",
        ),
        Entry(
            "initramfs_stale",
            "fail",
            "The initramfs still holds another version's module after a rebuild.",
            "Find what puts it there, and rebuild the initramfs.",
        ),
        Entry("nothing_to_roll_back", "info", "A rollback was asked for, and the install had not begun.", "Nothing."),
        Entry(
            "copies_kept",
            "warn",
            "The package copies were not removed, because a change is unfinished.",
            "Run the update again.",
        ),
        intro="These come from the install, the rollback and the cleaning.",
    ),
    Section(
        "At any package step",
        Entry(
            "package_lock_busy",
            "fail",
            "Another process kept the package lock for the whole timeout.",
            "Let it finish, or end it if it is stuck. Then run again.",
            classes=("not begun",),
        ),
        Entry(
            "package_timeout",
            "fail",
            "A download or a build took longer than the timeout.",
            "Look for a slow mirror or a stuck build, or raise the timeout.",
        ),
        Entry(
            "package_tool_failed",
            "fail",
            "A command that only reads the node's state failed.",
            "Run it on the node, and repair what it reports.",
        ),
        Entry(
            "package_storage_failed",
            "fail",
            "A file could not be read or written.",
            "Repair what the message names, and run again.",
            classes=("not begun",),
        ),
    ),
    Section(
        "The kernel",
        Entry(
            "kernel_unavailable",
            "fail",
            "No repository has the kernel, or one of its parts.",
            "Choose one that the message lists, or add a repository.",
        ),
        Entry(
            "kernel_excluded",
            "fail",
            "The site's pins or excludes leave the kernel out.",
            "Choose another kernel, or allow this one.",
        ),
        Entry(
            "kernel_not_packaged",
            "fail",
            "The running kernel comes from no known package.",
            "Leave the kernel out of this update.",
        ),
        Entry(
            "kernel_module_unavailable",
            "fail",
            "Nothing would bring a loaded module, such as Lustre's, to the new kernel.",
            "Install its DKMS package or a build for that kernel, or unload it.",
        ),
        Entry(
            "kernel_module_unconfirmed",
            "warn",
            "Only weak-modules could bring a loaded module to the new kernel.",
            "Watch the canary. The install fails if the module is missing.",
        ),
        Entry(
            "kernel_module_missing",
            "fail",
            "The new kernel lacks a module that the node had loaded.",
            "Read the log for the build's error. Install a version that supports this kernel.",
        ),
        Entry(
            "old_kernel_without_driver",
            "warn",
            "The new driver has no precompiled module for the old kernel, which a power cycle starts.",
            "Nothing. A rollback restores it.",
        ),
        Entry(
            "kernel_not_ready", "fail", "The kernel's install has not passed, or was rolled back.", "Install it first."
        ),
        Entry(
            "kernel_not_running",
            "fail",
            "The new kernel was to become the default, but the node does not run it.",
            "Boot it once and check the node, or roll back.",
        ),
        Entry(
            "kernel_not_accepted",
            "fail",
            "The node runs the kernel of an update that has not ended.",
            "Run that update again, or roll it back.",
        ),
        Entry(
            "kernel_on_trial",
            "warn",
            "Nothing was cleaned, since the node does not yet run the kernel that it is to keep.",
            "Accept the kernel, or reboot after the rollback. Then clean again.",
        ),
    ),
    Section(
        "The boot loader",
        Entry(
            "boot_loader_unsupported",
            "fail",
            "A new kernel cannot be tried for one boot. The GRUB on the node's disk did not start this boot, lacks "
            "its tools, cannot choose an entry once, or has no way back to the running kernel.",
            "Mend what the finding names, or change the kernel by the site's own means.",
        ),
        Entry(
            "boot_once_impossible",
            "fail",
            "GRUB cannot write its environment block, as on LVM or RAID. A kernel that hangs would then start at "
            "every boot.",
            "Put /boot on a plain ext4 or XFS partition, or change the kernel by the site's own means.",
        ),
        Entry(
            "boot_entry_missing",
            "fail",
            "The kernel has no image in `/boot`, or no entry in GRUB's menu.",
            "Install the kernel's package again.",
        ),
        Entry(
            "boot_default_not_set",
            "fail",
            "GRUB would not start the kernel that it was told to, or its settings could not be read or written.",
            "Do not reboot the node. First look at the files that the finding names.",
        ),
        Entry(
            "boot_default_pinned",
            "warn",
            "The site's `GRUB_DEFAULT` would start another kernel, so a file of ours overrides it. Kernels that are "
            "installed later will not become the default.",
            "Remove the other kernel or change GRUB_DEFAULT. Then remove that file, and run update-grub.",
        ),
    ),
)
