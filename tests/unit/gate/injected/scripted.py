"""Stands in for the site's Python: answers a plan as a healthy probe would, except where its script says otherwise.

A script may hold `say` (text to print), `run` (a shell command), `exit`, `launcher` (its facts), `via` (the
end of NCCL's line for each connection), and `ranks`:
for a rank's number, or "all", the `facts`, `rates` and last event that replace the healthy ones.
"""

import json
import os
import sys

script_path, plan = sys.argv[1], json.loads(sys.argv[-2])
os.chdir(os.path.dirname(script_path))
with open(script_path) as scripts, open("starts", "r+") as starts:
    played = len(starts.readlines())
    script = json.load(scripts)[: played + 1][-1]
    starts.write(json.dumps({"plan": plan, "environment": dict(os.environ)}) + "\n")


def send(**event):
    print(f"@gpufleet:{plan['token']} {json.dumps(event)}", flush=True)


send(stage="import", facts={"torch": "2.11.0", "cuda": "12.8", "libcuda": "/usr/lib64/libcuda.so.1"})
send(stage="ranks", facts=script.get("launcher", {}))
print(script.get("say", ""), flush=True)
os.system(script.get("run", ":"))
for number in range(plan["ranks"]):
    changes = dict(script.get("ranks", {}).get(str(number), script.get("ranks", {}).get("all", {})))
    rates = {"matmul_tflop_s": 700.0, "memory_gb_s": 3000.0, "host_to_device_gb_s": 50.0, "all_reduce_gb_s": 300.0}
    if plan["nic"]:
        rates = {"nic_all_reduce_gb_s": 40.0}
        via, peer = changes.pop("via", script.get("via", "NET/IB/0/GDRDMA")), (number + 1) % plan["ranks"]
        print(f"node:7:7 [0] NCCL INFO Channel 00/0 : {number}[0] -> {peer}[1] [send] via {via}")
        print(f"node:7:7 [0] NCCL INFO Channel 00/0 : {peer}[1] -> {number}[0] [receive] via {via}")
    facts = {
        "device": f"cuda:{number}",
        "uuid": plan["devices"][number % len(plan["devices"])] if plan["devices"] else None,
        "loading_mode": os.environ["CUDA_MODULE_LOADING"],
        "libcuda": "/opt/compat/libcuda.so.535.54.03",
    }
    if changes.get("stage", "done") == "done":
        facts.update(params=34, loss=1.0, free_bytes=100 << 20, swept_bytes=94 << 20)
        facts["rates"] = {**rates, **changes.pop("rates", {})}
    send(rank=number, facts={**facts, **changes.pop("facts", {})})
    send(**{"rank": number, "stage": "done", **changes})
send(ended="reported")
if "exit" in script:
    sys.exit(script["exit"])
send(stage="done")
