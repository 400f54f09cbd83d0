"""`doctor` passes a healthy cluster, and finds each thing that is broken in one."""

import json
import shutil

import pytest

from harness import wait_until

# These depend on the machine that runs the tests.
OF_THE_HOST = {"kernel-log-closed", "few-open-files"}
# Only a test that expects it to pass waits for this deadline.
DOCTOR = "nccl-diag doctor --json --deadline 50"


def doctor(cluster, options="", status=0, before="", **more):
    """The result of each check, and each finding by its cause."""
    outcome = json.loads(cluster.run(f"{before} {DOCTOR} {options}", status, timeout=150, **more).stdout)
    results = {check["check"]: check["result"] for check in outcome["checks"]}
    return results, {each["cause"]: each for each in outcome["findings"] if each["cause"] not in OF_THE_HOST}


def hosts(finding):
    return [culprit["host"] for culprit in finding["culprits"]]


def expect_watching(results):
    watching = ("files", "launch", "agent", "probe", "collector", "tracing")
    assert {check: results[check] for check in watching} == dict.fromkeys(watching, "ok")


@pytest.mark.parametrize(
    ("before", "options", "plugin"),
    [("", "", "ok"), ("salloc -N3", "", "ok"), ("", "--local", "not checked")],
    ids=["login", "in-a-job", "local"],
)
def test_a_healthy_cluster(cluster, before, options, plugin):
    results, found = doctor(cluster, options, before=before, env={"NCCL_DIAG": "off,probe=off"})
    expect_watching(results)
    assert (results["plugin"], results["py-spy"], found) == (plugin, "ok", {})
    assert not (cluster.folder / "nccl-diag").exists()
    cluster.expect_no_leftovers()


def test_without_the_plugin_or_py_spy_it_tries_run_and_says_what_to_add(cluster):
    cluster.restart(plugstack="")
    folders = [each for each in cluster.env["PATH"].split(":") if not shutil.which("py-spy", path=each)]
    results, found = doctor(cluster, env={"PATH": ":".join(folders)})
    expect_watching(results)
    assert set(found) == {"plugin-absent", "py-spy-missing"}
    assert f"optional {cluster.stage}/lib/nccl-diag/spank_nccl_diag.so" in found["plugin-absent"]["next"][0]
    assert "pip install py-spy" in found["py-spy-missing"]["next"][0]


def test_a_plugin_that_slurm_cannot_load(cluster):
    broken = cluster.dir / "spank_nccl_diag.so"
    broken.write_text("not a library")
    broken.chmod(0o644)
    cluster.restart(plugstack=f"optional {broken}\n")
    _, found = doctor(cluster, "-N1", status=1)
    assert list(found) == ["plugin-refused"]
    assert str(broken) in found["plugin-refused"]["summary"]


@pytest.mark.slow
def test_a_firewall_on_one_node(cluster):
    cluster.restart(plugstack="")
    rule = "tcp dport 61000-65499 reject"
    cluster.as_root(
        f"nft 'table ip t {{ chain c {{ type filter hook output priority 0; {rule}; }}; }}'", "n3"
    )
    run = cluster.run("nccl-diag doctor -w n[2-3]", status=1, timeout=150)
    assert "on n3, the agent did not reach the collector at gpu02:6" in run.stdout
    assert "to gpu02 on ports 61000 to 65499" in run.stdout
    assert "on n2, the task's stack was taken" in run.stdout


@pytest.mark.parametrize(
    ("site", "cause"), [("enabled=off", "agent-not-started"), ("notice=soon", "bad-site-file")]
)
def test_the_sites_file(cluster, site, cause):
    cluster.set_site(site + "\n")
    assert list(doctor(cluster, "-N1", status=1)[1]) == [cause]


def test_a_task_prolog_that_drops_the_probe(cluster):
    prolog = cluster.write("prolog", '#!/bin/sh\n[ "$SLURMD_NODENAME" != n2 ] || echo unset LD_PRELOAD\n')
    _, found = doctor(cluster, f"-w n[1-2] -- --task-prolog={prolog}", status=1)
    assert {cause: hosts(each) for cause, each in found.items()} == {"probe-not-loaded": ["n2"]}


def test_a_step_that_cannot_start_leaves_no_job_behind(cluster):
    _, found = doctor(cluster, "-p nowhere", status=1)
    assert "Invalid partition" in found["trial-failed"]["summary"]
    results, found = doctor(cluster, "--wait 2 -- --begin=now+1hour", status=1)
    assert (list(found), results["tracing"]) == (["trial-failed"], "not checked")
    wait_until(lambda: not cluster.run("squeue -h").stdout, "the job to be cancelled")


@pytest.mark.parametrize("options", ["-N0", "--wait soon", "--local -p main", "-- hostname"])
def test_bad_usage(cluster, options):
    run = cluster.run(f"nccl-diag doctor {options}", status=2)
    assert (run.stdout, run.stderr.count("\n")) == ("", 1)
