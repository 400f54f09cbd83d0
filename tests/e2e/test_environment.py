"""Validating, injecting and comparing NCCL's settings in a step, and the causes that lie in its set-up."""

import json
import re

import pytest

from harness import wait_until
from harness.faults import add_container_bridge, on_rank_2
from harness.verdicts import RANK_2, evidence_of, expect_verdict, hosts_of

ON = "--nccl-diag=on,notice=3"
SHOW = "sh -c 'echo $NCCL_NET/$NCCL_P2P_DISABLE/$NCCL_IB_SL/$NCCL_IB_TC'"


def notices(step):
    return re.findall(r"^nccl-diag: ((?:warning|error).*)", step.stderr, re.MULTILINE)


def describe_infiniband(cluster):
    """Only the cluster's own mount namespace sees this port."""
    cluster.as_root(
        "mount -t tmpfs -o mode=755 tmpfs /sys/class; p=/sys/class/infiniband/mlx5_0/ports/1; mkdir -p $p;"
        "echo '4: ACTIVE' >$p/state; echo InfiniBand >$p/link_layer; echo '200 Gb/sec' >$p/rate"
    )


def expect_idle_nodes(cluster):
    wait_until(lambda: cluster.run("sinfo -ho %t").stdout == "idle\n", "idle nodes")


def test_a_mistake_is_reported_once_and_the_step_runs(cluster):
    settings = {"NCCL_IB_DISABLE": "true", "NCCL_SHM_DISABLED": "1"}
    step = cluster.run(f"srun -N4 {ON},env=strict train", env=settings)
    assert "all sums correct" in step.stdout
    assert [line.split("=")[0] for line in notices(step)] == [f"warning: {name}" for name in settings]
    assert "fix: export NCCL_SHM_DISABLE=1" in step.stderr
    assert len(step.report("healthy")["findings"]) == 2


def test_a_mistake_is_reported_at_launch(cluster):
    step = cluster.start(f"srun -N2 -n4 {ON} sh -c 'read line'", env={"NCCL_BUFFSIZE": "8M"})
    step.wait_for("fix: export NCCL_BUFFSIZE=8388608")
    step.send("\n", close=True)
    assert len(notices(step.wait())) == 1


def test_env_off_is_silent(cluster):
    step = cluster.run(f"srun -N2 {ON},env=off train", env={"NCCL_IB_DISABLE": "true"})
    assert "nccl-diag" not in step.stderr


def test_the_workload_may_still_fix_an_error(cluster):
    settings = {"NCCL_SOCKET_IFNAME": "ens99"}
    step = cluster.run(f"srun -N2 {ON} env NCCL_SOCKET_IFNAME=eth0 train", env=settings)
    assert [line[:32] for line in notices(step)] == ["error: NCCL_SOCKET_IFNAME=ens99:"]
    assert step.verdict()["cause"] == "healthy"


@pytest.mark.parametrize(
    ("setting", "cause", "fix"),
    [
        ("NCCL_SOCKET_IFNAME=ens99", "wrong-interface", "export NCCL_SOCKET_IFNAME='=eth0'"),
        ("NCCL_NET=tcp", "bad-env", "export NCCL_NET=Socket"),
    ],
)
def test_nccl_fails_on_a_value(cluster, setting, cause, fix):
    step = cluster.start(f"env {setting} srun -N4 {ON} train")
    verdict = expect_verdict(cluster, step, cause)
    assert verdict["culprits"] == []
    assert setting in evidence_of(verdict) and fix in verdict["next"][0]
    assert len(notices(step)) == 1


@pytest.mark.parametrize(
    ("option", "settings", "cause", "fix"),
    [
        ("on", "NCCL_DEBUG_SUBSYS=NET NCCL_ALGO=Rign", "bad-env", "NCCL_ALGO=Ring"),
        ("on", "NCCL_DEBUG_SUBSYS=NET NCCL_SOCKET_IFNAME=ens99", "wrong-interface", "'=eth0'"),
        (
            "on,probe=off",
            "NCCL_DEBUG=INFO NCCL_DEBUG_FILE=%h.log NCCL_SOCKET_IFNAME=ens99",
            "wrong-interface",
            "'=eth0'",
        ),
    ],
)
def test_the_line_to_change_is_found_with_other_subsystems_or_without_the_probe(
    cluster, option, settings, cause, fix
):
    step = cluster.run(f"env {settings} srun -N2 --kill-on-bad-exit --nccl-diag={option} train", status=None)
    verdict = step.verdict(cause)
    assert verdict["culprits"] == [] and fix in verdict["next"][0]


def test_a_failure_that_is_not_nccls_is_not_put_down_to_a_setting(cluster):
    step = cluster.run(f"env NCCL_IB_SL=99 srun -N2 -K {ON} train --fault exit --fault-rank 1", status=None)
    assert step.verdict("rank-died")["culprits"] == [{"rank": 1, "host": "n2"}]


def test_loopback_across_nodes(cluster):
    step = cluster.start(f"srun -N4 {ON} train", env={"NCCL_SOCKET_IFNAME": "lo"})
    assert "NCCL_SOCKET_IFNAME" in expect_verdict(cluster, step, "wrong-interface")["next"][0]
    assert "other nodes cannot reach" in notices(step)[0]


def test_a_bad_value_set_later_on_one_rank(cluster):
    step = cluster.start(f"srun -N4 {ON} {on_rank_2(cluster, 'export NCCL_SOCKET_IFNAME=ens99')} train")
    verdict = expect_verdict(cluster, step, "wrong-interface")
    assert verdict["culprits"] == RANK_2
    assert "NCCL_SOCKET_IFNAME=ens99" in evidence_of(verdict)


def test_a_task_prolog_counts(cluster):
    prolog = cluster.write("prolog", "#!/bin/sh\necho export NCCL_IB_SL=99\n")
    (line,) = notices(cluster.run(f"srun -N2 {ON} --task-prolog={prolog} train"))
    assert line.startswith("warning: NCCL_IB_SL=99: ") and "set after launch" in line


def test_a_containers_own_files_count(cluster):
    inside = "mount -t tmpfs tmpfs /mnt; echo NCCL_IB_SL=99 >/mnt/image.conf; NCCL_CONF_FILE=/mnt/image.conf"
    if cluster.run("unshare -rm true", status=None).status != 0:
        pytest.skip("an ordinary user may not make namespaces here")
    step = cluster.run(f"srun {ON} unshare -rm sh -c '{inside} train --step-seconds 0.2'")
    (line,) = notices(step)
    assert line.startswith("warning: NCCL_IB_SL=99: ") and "/mnt/image.conf:1" in line


def test_a_device_that_does_not_answer_is_a_finding(cluster):
    describe_infiniband(cluster)
    state = "/sys/class/infiniband/mlx5_0/ports/1/state"
    cluster.as_root(f"rm {state}; mkfifo {state}")
    silent_writer = cluster.start(["sh", "-c", f"exec 3<>{state}; echo open; read line"], user=None)
    silent_writer.wait_for("open")
    step = cluster.run(f"srun {ON},env=strict echo ran")
    assert step.stdout == "ran\n" and "no answer came from the RDMA adapters" in notices(step)[0]
    silent_writer.send("\n")


@pytest.mark.torch
def test_os_environ_counts(cluster):
    script = cluster.write(
        "late.py",
        "import os, runpy, sys\nos.environ['NCCL_IB_SL'] = '99'\n"
        f"runpy.run_path('{cluster.stage}/examples/train.py', run_name='__main__')\n",
    )
    step = cluster.run(f"srun -N2 --nccl-diag=on,ranks=torch python3 {script}", timeout=120)
    assert sum(line.startswith("warning: NCCL_IB_SL=99: ") for line in notices(step)) == 1


@pytest.mark.parametrize("how", ["export NCCL_CROSS_NIC=1", "export NCCL_CONF_FILE=own.conf"])
def test_ranks_are_compared(cluster, how):
    cluster.write("own.conf", "NCCL_CROSS_NIC=1\n")
    step = cluster.run(f"srun -N4 {ON} {on_rank_2(cluster, how)} train")
    (line,) = notices(step)
    assert "NCCL_CROSS_NIC should be the same" in line and "1 on rank 2 (n3)" in line
    assert [finding["culprits"] for finding in step.report("healthy")["findings"]] == [RANK_2]


@pytest.mark.standin
def test_a_setting_that_must_agree_explains_a_hang(cluster):
    wrapper = on_rank_2(cluster, "export NCCL_PROTO=LL")
    step = cluster.start(f"srun -N4 {ON} {wrapper} train", env={"STANDIN_FAULT": "hang"})
    verdict = expect_verdict(cluster, step, "bad-env")
    assert verdict["culprits"] == RANK_2 and "unset NCCL_PROTO" in verdict["next"][0]


@pytest.mark.parametrize(
    ("option", "setting", "words"),
    [
        ("env=strict", "NCCL_SOCKET_IFNAME=ens99", "no interface"),
        ("env=strict", "NCCL_ALGO=Rign", "fails init"),
        ("net=nvlink", "A=1", "only within one node"),
        ("net=ib,env=off", "A=1", "needs an active InfiniBand port"),
    ],
)
def test_a_step_is_refused_and_no_node_drained(cluster, option, setting, words):
    step = cluster.run(f"env {setting} srun -N2 -n4 --nccl-diag=on,{option} echo ran", status=1)
    assert step.stdout == ""
    assert step.stderr.count(words) == 1 and "refused" in step.stderr
    expect_idle_nodes(cluster)


def test_watch_refuses_nothing(cluster):
    step = cluster.run("srun -N2 --nccl-diag=watch,env=strict,net=shm echo ran", env={"NCCL_NET": "tcp"})
    assert step.stdout == "ran\nran\n" and len(notices(step)) == 2


def test_a_refusal_on_one_node_ends_the_rest(cluster):
    cluster.as_root("ip link set eth0 name ens7 || ip link set eth0 down name ens7 up", "n2")
    step = cluster.run(f"srun -N2 {ON},env=strict sleep 50", env={"NCCL_SOCKET_IFNAME": "eth0"}, status=None)
    assert step.status != 0 and step.elapsed < 50
    assert hosts_of(step.verdict("wrong-interface")) == {"n2"}
    expect_idle_nodes(cluster)


def test_presets_add_only_what_the_user_left_open(cluster):
    assert cluster.run(f"srun {ON} {SHOW}").stdout == "///\n"
    assert cluster.run(f"srun {ON},net=socket {SHOW}").stdout == "Socket/1//\n"
    assert cluster.run(f"srun -N2 {ON},net=socket {SHOW}").stdout == "Socket///\n" * 2
    step = cluster.run(f"srun {ON},net=socket {SHOW}", env={"NCCL_P2P_DISABLE": "0"})
    assert step.stdout == "/0//\n" and "net=socket is not applied" in step.stderr


@pytest.mark.standin
def test_tune_is_only_for_nvlink(cluster):
    show = "sh -c 'echo channels=$NCCL_MIN_NCHANNELS; train'"
    drivers = "/sys/bus/pci/drivers"
    cluster.as_root(f"mount -t tmpfs -o mode=755 tmpfs /sys/bus; mkdir -p {drivers}/amdgpu/0000:1b:00.0")
    step = cluster.run(f"srun {ON},tune=balanced {show}")
    assert "channels=\n" in step.stdout and len(notices(step)) == 1
    cluster.as_root(f"mkdir {drivers}/amdgpu/0000:1b:00.0/xgmi_hive_info")
    step = cluster.run(f"srun {ON},tune=balanced {show}")
    assert "channels=16\n" in step.stdout and notices(step) == []


def test_net_auto_steers_around_a_container_bridge(cluster):
    add_container_bridge(cluster, "n3")
    step = cluster.run(f"srun -N4 {ON},net=auto train")
    assert "all sums correct" in step.stdout and notices(step) == []


def test_the_sites_defaults_reach_steps_with_gpus_and_are_recorded(cluster):
    (cluster.dir / "gres.conf").write_text("Name=gpu File=/dev/null Flags=no_gpu_env\n")
    cluster.restart(slurm_conf="GresTypes=gpu\nNodeName=DEFAULT Gres=gpu:1 Features=ndr,big\n")
    site = "env.NCCL_IB_SL=1\n[partition=main feature=ndr]\nmode=watch\nenv.NCCL_IB_TC=96\n"
    cluster.set_site(site + "[partition=other]\nenv.NCCL_IB_TC=8\n[account=a]\nenabled=off\n")
    assert cluster.run(f"srun {SHOW}").stdout == "///\n"
    assert cluster.run(f"srun --gres=gpu:1 {SHOW}").stdout == "//1/96\n"
    assert cluster.run(f"srun --gres=gpu:1 --account=a {ON} {SHOW}").stdout == "///\n"
    assert "NCCL_DIAG" not in cluster.run(f"srun --account=a {ON} env").stdout

    step = cluster.run(f"srun -N2 --gres=gpu:1 {ON},net=socket train", env={"NCCL_IB_SL": "2"})
    saved = json.loads(step.saved("evidence.json")[-1].read_text())
    recorded = {each["name"]: each for each in saved["tasks"][0]["setup"]["variables"]}
    sources = {"NCCL_IB_SL": "user", "NCCL_IB_TC": "site", "NCCL_NET": "preset", "LD_PRELOAD": "nccl-diag"}
    assert {name: recorded[name]["set_by"] for name in sources} == sources
    assert recorded["NCCL_IB_TC"]["place"] == f"{cluster.site_file}:4"

    cluster.set_site("enabled=off\n" + site)
    assert cluster.run(f"srun --gres=gpu:1 {ON} {SHOW}").stdout == "///\n"
    (cluster.dir / "gres.conf").unlink()


def test_sockets_beside_a_fast_adapter_are_reported(cluster):
    describe_infiniband(cluster)
    step = cluster.run(f"srun -N2 {ON} train --step-seconds 0.1")
    assert sum("sends data over TCP, although this node has mlx5_0:1" in line for line in notices(step)) == 1
    assert notices(cluster.run(f"srun -N2 {ON},net=socket train")) == []


@pytest.mark.slow
def test_a_slow_init_has_its_slowest_stage_named(cluster):
    step = cluster.run("srun -N2 --nccl-diag=on,notice=1 phases.py 1:work=13 init reduce destroy")
    (line,) = notices(step)
    assert re.search(r"init took 1\d s; its slowest stage was the rendezvous, to which rank 1", line)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "setting",
    [
        *(
            f"NCCL_ALGO={value}"
            for value in ["ring,TREE", "^CollNet", "Ring;Tree", "allreduce:^ring", "Ring,"]
        ),
        *(f"NCCL_PROTO={value}" for value in ["^LL128", "LL, Simple", "^LL,LL128,Simple", "gather:LL"]),
        *(f"NCCL_SOCKET_IFNAME={value}" for value in ["eth", "=eth", "^lo,^docker", "eth*", "x,eth0", "e"]),
        *(f"NCCL_NET={value}" for value in ["socket", "", "IB"]),
        "NCCL_COMM_ID=",
        "NCCL_GRAPH_FILE=/no/graph.xml",
        "NCCL_TOPO_FILE=/no/topology.xml",
        "NCCL_NET_PLUGIN=absent",
        "NCCL_NTHREADS=16",
    ],
)
def test_an_error_is_what_real_nccl_fails_on(cluster, setting):
    checked = cluster.run(["env", setting, "nccl-diag", "env", "--nodes", "2"], status=None, node="n1")
    step = cluster.run(["env", setting, "srun", "-N2", "--kill-on-bad-exit", "train"], status=None)
    assert checked.status == (step.status != 0)
