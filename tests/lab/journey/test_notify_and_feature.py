import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from lab.cluster import NEW_DRIVER, wait_for

A, B = "somagpu095", "somagpu096"


@pytest.fixture
def webhook():
    """On loopback. It refuses the first request."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200 if len(bodies) > 1 else 503)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", bodies
        server.shutdown()


def test_a_webhook_hears_each_event_once_and_the_feature_outlasts_a_restart(cluster, webhook):
    lab, (url, bodies) = cluster(2), webhook
    lab.set_fault(A, "ddp_lazy", driver="570")
    lab.slurm("sed -i 's/^NodeName=.*/& Features=ib/' /etc/slurm/slurm.conf; scontrol reconfigure")
    job = lab.occupy(B)
    settings = {
        "driver_update_notify_tasks": "docs/examples/notify-webhook.yml",
        "webhook_url": url,
        "driver_update_feature": "nvidia{branch}",
        "driver_update_wait": False,
    }

    def features():
        return lab.slurm("sinfo -h -N -o '%f/%b' || true").split()

    run = lab.play(**settings)
    assert (run.rc, "Status code was 503" in run.output) == (0, True)
    assert features() == ["ib,nvidia580/ib,nvidia580", "ib,nvidia570/ib,nvidia570"]

    pending = lab.submit("true", "--constraint=nvidia580", "--begin=now+3", "--mem=100")
    lab.slurm("systemctl restart slurmctld")
    wait_for(lambda: features() == ["ib,nvidia580/ib,nvidia580", "ib,nvidia570/ib,nvidia570"], "the trigger")
    lab.release(job)
    assert lab.play(**settings).rc == 0
    assert features() == ["ib,nvidia580/ib,nvidia580"] * 2
    wait_for(lambda: lab.job_state(pending) == "COMPLETED", "the job that asks for the feature")

    heard = [(body["event"]["kind"], body["event"]["node"]) for body in bodies[1:]]
    assert sorted(heard[:2]) == [("node_decided", A), ("started", None)]
    assert heard[2:] == [("node_decided", B), ("finished", None)]
    assert bodies[-2]["text"].endswith(f"{B} passed and serves on driver {NEW_DRIVER}.")
    lab.observe()
