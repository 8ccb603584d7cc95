"""python -m lab: start, enter and remove labs."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys

from . import demo, power, rootfs, site, workload
from .cluster import Lab, all_labs
from .host import CHECKOUT, LabError, as_root, require_support


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m lab", description=__doc__)
    parser.add_argument("--name", default="demo", help="which lab (default: demo)")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("check", help="say whether a lab can run here")
    up = commands.add_parser("up", help="start a lab afresh")
    up.add_argument("--nodes", type=int, default=2)
    up.add_argument("--suite", default="bookworm", help="the Debian release of the nodes")
    up.add_argument("--site", action="store_true", help="a production site: accounting, rules, several partitions")
    up.add_argument("--slurm-conf", action="append", default=[], metavar="LINE", help="add a line to slurm.conf")
    up.add_argument("--cuda", action="store_true", help="run the probe on this Python's CUDA build of torch")
    up.add_argument("--owner", type=int, default=0, metavar="PID", help="end the lab when this process ends")
    commands.add_parser("down", help="remove a lab").add_argument("--all", action="store_true")
    commands.add_parser("purge", help="remove this checkout's labs and the cached root filesystems")
    commands.add_parser("ssh", help="log in to a host, or run a command").add_argument("words", nargs="+")
    commands.add_parser("scene", help="give somagpu095 the demo's fault and a running job")
    jobs = commands.add_parser("workload", help="keep the queue full of users' jobs")
    jobs.add_argument("--short", action="store_true", help="only jobs with a limit of a minute")
    jobs.add_argument("--off", action="store_true")
    rule = commands.add_parser("rule", help="switch one of the site's rules on or off")
    rule.add_argument("rule", choices=site.RULES)
    rule.add_argument("--off", action="store_true")
    saving = commands.add_parser("power-saving", help="let Slurm switch idle nodes off")
    how = saving.add_mutually_exclusive_group(required=True)
    how.add_argument("seconds", type=int, nargs="?", help="SuspendTime")
    how.add_argument("--off", action="store_true")
    fault = commands.add_parser("fault", help="switch a simulated fault on or off")
    fault.add_argument("node")
    fault.add_argument("fault")
    fault.add_argument("--driver", default="", help="only while a version that starts with this is loaded")
    fault.add_argument("--off", action="store_true")
    return parser.parse_args()


def main() -> None:
    args = arguments()
    lab = Lab(args.name)
    if args.command == "check":
        require_support()
    elif args.command == "up":
        lab.up(args.nodes, args.suite, args.slurm_conf, args.owner, args.cuda, args.site)
    elif args.command == "down":
        for each in all_labs() if args.all else [lab]:
            each.down()
    elif args.command == "purge":
        for each in all_labs():
            each.down()
        subprocess.run(
            as_root(["rm", "-rf", "--one-file-system", str(rootfs.CACHE), str(CHECKOUT / ".lab-modules")]), check=True
        )
    elif not lab.is_up():
        raise LabError(f"The lab {args.name} is not up.")
    elif args.command == "ssh":
        os.execvp("ssh", [*lab.ssh(args.words[0]), *args.words[1:]])
    elif args.command == "scene":
        demo.set_the_scene(lab)
    elif args.command == "workload":
        kinds = workload.QUICK_JOBS[:1] if args.short else workload.QUICK_JOBS
        workload.stop(lab) if args.off else workload.start(lab, kinds)
    elif args.command == "rule":
        site.set_rule(lab, args.rule, not args.off)
    elif args.command == "power-saving":
        power.stop(lab) if args.off else power.start(lab, args.seconds)
    else:
        lab.set_fault(args.node, args.fault, None if args.off else args.driver)


try:
    main()
except LabError as error:
    sys.exit(str(error))
