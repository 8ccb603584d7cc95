"""The stand-in for nvidia-smi: `-q -x`, `-L`, `nvlink --status` and a short table."""

from __future__ import annotations

import contextlib
import glob
import os
import socket
import sys
import time
import uuid

sys.path.insert(0, "/opt/lab")

from lab.gpu import BUS_IDS, MODEL, has_fault
from lab.gpu.load_driver import loaded_version


def gpu_uuid(index: int) -> str:
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{socket.gethostname()}.{index}')}"


def library_version() -> str:
    links = glob.glob("/usr/lib/*/libnvidia-ml.so.1") + glob.glob("/usr/lib64/libnvidia-ml.so.1")
    return os.path.realpath(links[0]).rpartition(".so.")[2] if links else ""


def processes(index: int) -> str:
    """Whoever has the device open is using the GPU."""
    users = set()
    for link in glob.glob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if os.readlink(link) == f"/dev/nvidia{index}":
                users.add(link.split("/")[2])
    return "".join(
        f"<process_info><pid>{pid}</pid><type>C</type><process_name>train</process_name>"
        "<used_memory>512 MiB</used_memory></process_info>"
        for pid in sorted(users)
    )


def is_forbidden(index: int) -> bool:
    """By a job's cgroup. The real one then leaves the GPU out."""
    device = f"/dev/nvidia{index}"
    return os.path.exists(device) and not os.access(device, os.R_OK)


def gpu_xml(index: int) -> str:
    errors = int(index == 0 and has_fault("ecc"))
    counters = (
        "<sram_correctable>0</sram_correctable><sram_uncorrectable_parity>0</sram_uncorrectable_parity>"
        "<sram_uncorrectable_secded>0</sram_uncorrectable_secded><dram_correctable>0</dram_correctable>"
        f"<dram_uncorrectable>{errors}</dram_uncorrectable>"
    )
    return f"""<gpu id="{BUS_IDS[index]}">
    <product_name>{MODEL}</product_name><product_architecture>Hopper</product_architecture>
    <persistence_mode>Enabled</persistence_mode><compute_mode>Default</compute_mode>
    <mig_mode><current_mig>Disabled</current_mig><pending_mig>Disabled</pending_mig></mig_mode>
    <mig_devices>None</mig_devices>
    <uuid>{gpu_uuid(index)}</uuid><minor_number>{index}</minor_number>
    <gpu_recovery_action>None</gpu_recovery_action>
    <pci><pci_bus_id>{BUS_IDS[index]}</pci_bus_id><pci_device_id>233010DE</pci_device_id>
      <pci_gpu_link_info><link_widths><max_link_width>16x</max_link_width>
        <current_link_width>{8 if index == 1 and has_fault("narrow_pcie") else 16}x</current_link_width>
      </link_widths></pci_gpu_link_info></pci>
    <fb_memory_usage><total>81559 MiB</total><used>0 MiB</used><free>81079 MiB</free></fb_memory_usage>
    <ecc_mode><current_ecc>Enabled</current_ecc><pending_ecc>Enabled</pending_ecc></ecc_mode>
    <ecc_errors><volatile>{counters}</volatile><aggregate>{counters}</aggregate></ecc_errors>
    <remapped_rows><remapped_row_corr>0</remapped_row_corr><remapped_row_unc>0</remapped_row_unc>
      <remapped_row_pending>{"Yes" if index == 0 and has_fault("remap_pending") else "No"}</remapped_row_pending>
      <remapped_row_failure>No</remapped_row_failure></remapped_rows>
    <processes>{processes(index)}</processes>
    </gpu>"""


def main(arguments: list[str]) -> int:
    version = loaded_version()
    if has_fault("smi_hang"):
        time.sleep(3600)
    if not version:
        print("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.")
        return 9
    if library_version() != version:
        print("Failed to initialize NVML: Driver/library version mismatch")
        return 18
    on_the_bus = range(1 if has_fault("missing_gpu") else len(BUS_IDS))
    present = [index for index in on_the_bus if not is_forbidden(index)]
    if "-x" in arguments:
        print(f'<?xml version="1.0" ?>\n<nvidia_smi_log><driver_version>{version}</driver_version>')
        print(f"<attached_gpus>{len(present)}</attached_gpus>", *map(gpu_xml, present), "</nvidia_smi_log>", sep="\n")
        return 0
    if not arguments:
        print(f"NVIDIA-SMI {version} (simulated)")
    elif arguments[0] not in ("-L", "nvlink"):
        print(f"the stand-in does not know {arguments}", file=sys.stderr)
        return 2
    for index in present:
        print(f"GPU {index}: {MODEL} (UUID: {gpu_uuid(index)})")
        for link in range(18 if "nvlink" in arguments else 0):
            print(f"\t Link {link}: {'<inactive>' if link == 3 and has_fault('nvlink_down') else '26.562 GB/s'}")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
