"""The Jobs in examples/kubernetes: each pod's command and variables, in a kubelet's namespaces."""

import contextlib
import json
import os
import signal
from pathlib import Path

import psutil
import pytest
import yaml

from harness import wait_until
from harness.stage import SOURCE

pytestmark = [pytest.mark.standin, pytest.mark.skipif(os.geteuid() != 0, reason="making pods needs root")]

# What the container's runtime does. The user is one that the image does not know, and has no home.
POD = """
hostname "$1"
mount --bind hosts /etc/hosts
mount -t tmpfs tmpfs /dev/shm
shift
exec setpriv --reuid=61234 --regid=61234 --clear-groups env -u HOME "$@"
"""


def documents(name):
    return yaml.safe_load_all((SOURCE / f"examples/kubernetes/{name}.yaml").read_text())


class Job:
    def __init__(self, cluster, name):
        self.cluster = cluster
        _, job = documents(name)
        self.name, self.pod = job["metadata"]["name"], job["spec"]["template"]["spec"]
        (self.container,) = self.pod["containers"]
        self.hosts = cluster.write("hosts", "127.0.0.1 localhost\n")
        cluster.folder.chmod(0o777)

    def start(self, index, workload=None, more=(), settings="notice=3"):
        """Pod `index` on a node of its own. Its name is published only now."""
        host = f"{self.name}-{index}"
        with self.hosts.open("a") as hosts:
            hosts.write(f"10.77.0.{index + 1} {host}.{self.pod['subdomain']} {host}\n")
        env = {each["name"]: each.get("value", "the-secret") for each in self.container["env"]}
        # The volume at /reports is the test's folder.
        env["NCCL_DIAG"] = (
            env["NCCL_DIAG"].replace("=/reports", f"={self.cluster.folder}/nccl-diag") + f",{settings}"
        )
        command = self.container["command"]
        if workload:
            command = command[: command.index("--") + 1] + workload.split()
        namespaces = ["unshare", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
        return self.cluster.start(
            [*namespaces, "sh", "-ec", POD, "-", host, *command, *more],
            env=env | {"JOB_COMPLETION_INDEX": str(index)},
            user=None,
            node=f"n{index + 1}",
        )


@pytest.mark.parametrize("name", ["train", "bench"])
def test_a_manifest_agrees_with_itself_and_the_dockerfile(name):
    service, job = documents(name)
    pod = job["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert (
        job["spec"]["completionMode"] == "Indexed"
        and job["spec"]["completions"] == job["spec"]["parallelism"]
    )
    assert {
        f"--nnodes={job['spec']['completions']}",
        f"--nproc-per-node={container['resources']['limits']['nvidia.com/gpu']}",
        f"--master-addr={job['metadata']['name']}-0.{service['metadata']['name']}",
    } < set(container["command"])
    assert pod["subdomain"] == service["metadata"]["name"] and service["spec"]["clusterIP"] == "None"
    assert service["spec"]["selector"] == {"batch.kubernetes.io/job-name": job["metadata"]["name"]}
    assert {mount["name"] for mount in container["volumeMounts"]} == {each["name"] for each in pod["volumes"]}
    dockerfile = (SOURCE / "examples/kubernetes/Dockerfile").read_text()
    assert f"--target {name} -t {container['image']} " in dockerfile and f" AS {name}\n" in dockerfile
    for path in filter(os.path.isabs, container["command"]):
        assert f"COPY examples/{Path(path).name} {path}\n" in dockerfile


def test_bench_with_a_first_pod_that_comes_last(cluster):
    job = Job(cluster, "bench")
    brief = ["--size=1K", "--iterations=2", "--json"]
    second = job.start(1, more=brief, settings="notice=60")
    wait_until(lambda: len(pod_processes(second, "nccl-diag-bench")) == 8, "its ranks")
    first = job.start(0, more=brief, settings="notice=60")
    assert (first.wait(120).status, second.wait().status) == (0, 0)
    result = json.loads(first.stdout)
    assert (result["ranks"], result["hosts"]) == (16, ["bench-0", "bench-1"])
    assert first.report("healthy") and "nccl-diag:" not in first.stderr + second.stderr


def pod_processes(pod, name):
    found = []
    for process in psutil.Process(pod.process.pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [process] * (process.name() == name)
    return found


def test_a_hung_training_job_is_named_and_its_pods_fail(cluster):
    """`train` stands for train.py, which needs a GPU."""
    job = Job(cluster, "train")
    workload = "train --fault skip-init --fault-rank 11"
    second, first = (job.start(index, workload, settings="notice=3,timeout=20") for index in (1, 0))
    first.wait_for(r"rank 11 on train-1 never arrived.*\[rank-missing\]")
    assert first.verdict("rank-missing")["culprits"] == [{"rank": 11, "host": "train-1"}]
    # A rank may see its peer go, and fail, just before its own SIGTERM comes.
    assert {first.wait().status, second.wait().status} <= {1, 143}


def test_deleting_a_pod_reaches_its_ranks(cluster):
    cluster.write(
        "rank", "#!/bin/sh\ntrap 'echo saved; exit 0' TERM\necho ready\nwhile sleep 0.2; do :; done\n"
    )
    pod = Job(cluster, "train").start(1, "./rank")
    pod.wait_for("ready", count=8)
    (first_process,) = pod_processes(pod, "nccl-diag")
    first_process.send_signal(signal.SIGTERM)
    assert pod.wait().status == 0 and pod.stdout.count("saved") == 8
