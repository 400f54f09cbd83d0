"""On eight nodes, a sweep names the planted fault and clears the rest."""

import json
import re

import pytest

pytestmark = pytest.mark.standin

# The stand-in's rate is capped, so that a busy machine makes no pair slow.
WITH_NCCL = "--gpus-per-node 1 --size 16K --slow-below 25"
OVER_TCP = "--gpus-per-node 0 --slow-below 0"


def eight_nodes(cluster, on_n6=""):
    """Gives the tasks on n6 one more variable."""
    prolog = cluster.write("prolog", f'#!/bin/sh\n[ "$SLURMD_NODENAME" != n6 ] || echo export {on_n6}\n')
    cluster.restart(nodes=8, slurm_conf=f"TaskProlog={prolog}\n" if on_n6 else "")


def sweep(cluster, options, user="alice", status=1):
    command = f"nccl-diag sweep --partition main --json {options}"
    return json.loads(
        cluster.run(command, status, env={"STANDIN_RATE": "1000000"}, user=user, timeout=150).stdout
    )


def expect(result, cause, *hosts):
    errors = [finding for finding in result["findings"] if finding["severity"] == "error"]
    assert [(error["cause"], [each["host"] for each in error["culprits"]]) for error in errors] == [
        (cause, [*hosts])
    ]
    assert [node["result"] for node in result["nodes"] if node["name"] not in hosts] == ["good"] * (
        8 - len(hosts)
    )
    assert result["exclude"] == (hosts[0] if len(hosts) == 1 else "")


@pytest.mark.slow
def test_a_cut_node(cluster):
    eight_nodes(cluster)
    cluster.block_peers("n6", "in")
    expect(sweep(cluster, f"{WITH_NCCL} --deadline 4"), "bad-node", "n6")
    cluster.expect_no_leftovers()


@pytest.mark.slow
def test_one_cut_pair(cluster):
    eight_nodes(cluster)
    rule = "ip daddr 10.77.0.7 tcp dport != 6818 tcp flags & (syn | ack) == syn reject"
    rule += " with icmp type host-unreachable"
    cluster.as_root(
        f"nft 'table ip cut {{ chain c {{ type filter hook output priority 0; {rule}; }}; }}'", "n2"
    )
    result = sweep(cluster, f"{OVER_TCP} --all-pairs --all-to-all host --deadline 15")
    expect(result, "bad-link", "n2", "n7")
    assert len({frozenset((pair["one"], pair["other"])) for pair in result["pairs"]}) == 28
    assert (result["all_to_all"]["nodes"], result["all_to_all"]["result"]) == (7, "passed")
    assert all(isinstance(node["counters"], dict) for node in result["nodes"])


@pytest.mark.slow
def test_a_slow_node(cluster):
    eight_nodes(cluster, "STANDIN_RATE=100000")
    expect(sweep(cluster, WITH_NCCL), "slow-node", "n6")


@pytest.mark.slow
def test_a_node_that_corrupts_data_is_drained(cluster):
    eight_nodes(cluster, "STANDIN_CORRUPT=1")
    expect(sweep(cluster, f"{WITH_NCCL} --drain", user=None), "wrong-values", "n6")
    assert cluster.run("sinfo -hR -o '%N %100E'").stdout.startswith(
        "n6 nccl-diag: wrong-values: n6 gave wrong values"
    )


@pytest.mark.slow
def test_another_nccl_which_is_not_drained_beyond_the_share(cluster):
    (cluster.folder / "libnccl.so.2").symlink_to(cluster.stage / "standin/rccl/librccl.so.1")
    eight_nodes(cluster, f"LD_LIBRARY_PATH={cluster.folder}:$LD_LIBRARY_PATH")
    result = sweep(cluster, f"{WITH_NCCL} --all-to-all gpu --drain --drain-most 0", user=None)
    assert result["findings"].pop()["cause"] == "not-drained"
    expect(result, "version-mismatch", "n6")
    assert result["all_to_all"]["result"] == "passed"
    assert cluster.run("sinfo -hR").stdout == ""


@pytest.mark.parametrize("folder", ["bin", "libexec"])
@pytest.mark.slow
def test_a_node_that_lacks_our_programs_is_untested(cluster, folder):
    cluster.remount("n3", f"mount -t tmpfs none {cluster.stage / folder}")
    result = sweep(cluster, f"{WITH_NCCL} --drain --drain-most 100", user=None, status=0)
    assert [node["result"] for node in result["nodes"]] == ["good", "good", "untested", "good"]
    assert (result["exclude"], result["drained"]) == ("", [])


def test_a_hung_node(cluster):
    eight_nodes(cluster)
    next(daemon for daemon in cluster.processes("slurmd") if daemon.cmdline()[-1] == "n6").suspend()
    expect(sweep(cluster, f"{WITH_NCCL} --deadline 3"), "node-lost", "n6")


def test_inside_a_job_and_compared_with_the_last(cluster):
    once = "nccl-diag sweep --gpus-per-node 1 --size 16K --slow-below 0 --interface eth0"
    run = cluster.run(
        ["salloc", "-N3", "sh", "-c", f"{once} -w n[2-3] && STANDIN_CORRUPT=1 {once} -w n[2-3]"], status=1
    )
    assert "2 of 2 nodes good" in run.stdout
    assert "cannot read" not in run.stderr
    assert "Since the last sweep: n[2-3] was good, is now bad-pair" in run.stdout
    assert run.stdout.endswith("not proved bad: n[2-3]\n")


@pytest.mark.parametrize("readable", [True, False], ids=["an-older-one", "none"])
def test_earlier_sweeps_that_cannot_be_read_are_reported(cluster, readable):
    oldest = '{"nodes": [{"name": "n1", "result": "bad-node"}]}' if readable else ""
    prepare = f"""mkdir -p old/1 old/2 old/3/sweep.json old/4 old/5 old/6 && cd old && touch notes
        echo '{oldest}' >1/sweep.json; echo [] >2/sweep.json; echo '{{"nodes": [' >4/sweep.json
        touch 5/sweep.json; chmod 0 5/sweep.json"""
    cluster.run(["sh", "-ec", prepare])
    run = cluster.run(f"nccl-diag sweep -w n[1-2] {OVER_TCP} --dir old")
    rest = "3 older ones; comparing with old/1/sweep.json" if readable else "4 older ones; comparing with no"
    assert f"cannot read old/5/sweep.json (Permission denied), nor {rest}" in run.stderr
    assert ("n1 was bad-node, is now good" in run.stdout) == readable


def test_only_idle_nodes_are_taken_and_an_interruption_frees_them(cluster):
    cluster.run("salloc --no-shell -w n4")
    planned = cluster.run("nccl-diag sweep -p main --dry-run")
    assert "--nodelist=n[1-3]" in planned.stdout
    assert "not idle: n4" in planned.stderr
    assert "no node n9" in cluster.run("nccl-diag sweep -w n[1,9]", status=2).stderr
    started = cluster.start("nccl-diag sweep -p main --gpus-per-node 1", env={"STANDIN_FAULT": "hang"})
    started.wait_for("round 1")
    cluster.processes("nccl-diag")[0].terminate()
    started.wait()
    assert "interrupted" in started.stderr
    assert cluster.run("squeue -h -t running -o %N").stdout == "n4\n"
    cluster.run("scancel -p main")


def reasons(cluster):
    return dict(line.split("|") for line in cluster.run("sinfo -hRN -o %N|%E").stdout.splitlines())


def test_repaired_nodes_return_and_those_that_are_slow_alike_do_not(cluster):
    slow = "case $SLURMD_NODENAME in n6|n7) echo export STANDIN_RATE=100000;; esac"
    cluster.restart(
        nodes=8, slurm_conf=f"TaskProlog={cluster.write('prolog', f'#!/bin/sh{chr(10)}{slow}')}\n"
    )
    cluster.as_root(
        "scontrol update NodeName=n5,n6 State=DRAIN Reason='nccl-diag: bad-node';"
        "scontrol update NodeName=n7,n8 State=DRAIN Reason='new & cable'"
    )
    assert "only an admin" in cluster.run("nccl-diag sweep -w n5", status=2).stderr
    result = sweep(cluster, f"{WITH_NCCL} -w n[5-7] --resume --prometheus sweep.prom", user=None)
    assert (len(result["nodes"]), result["resumed"]) == (6, ["n5"])
    assert reasons(cluster) == {"n6": "nccl-diag: bad-node", "n7": "new & cable", "n8": "new & cable"}
    assert "No reservations" in cluster.run("scontrol show reservation").stdout
    assert (
        'nccl_diag_sweep_node_good{node="n6",result="slow-node"} 0'
        in (cluster.folder / "sweep.prom").read_text()
    )
    assert result["time"] in cluster.run(f"cat {result['folder']}/sweep.html").stdout


@pytest.mark.slow
def test_a_node_returns_only_by_the_test_that_it_failed(cluster):
    slow = "[ $SLURMD_NODENAME != n3 ] || echo export STANDIN_RATE=100000"
    cluster.restart(
        nodes=8, slurm_conf=f"TaskProlog={cluster.write('prolog', f'#!/bin/sh{chr(10)}{slow}')}\n"
    )
    assert sweep(cluster, f"{WITH_NCCL} -w n[1-4] --drain", user=None)["drained"] == ["n3"]
    ours = reasons(cluster)["n3"]
    held = {"n3": ours, "n4": f"{ours}; keep it out", "n5": "nccl-diag check: load-arithmetic: GPU 1"}
    for node, reason in held.items():
        cluster.as_root(f"scontrol update NodeName={node} State=DRAIN Reason='{reason}'")
    planned = cluster.run("nccl-diag sweep -p main --resume --dry-run", user=None).stdout
    assert re.findall(r"(n\d) would go on trial", planned) == ["n3"]
    for nodes in ("n3 --against n1", "n5"):
        result = sweep(cluster, f"{WITH_NCCL} -w {nodes} --resume", user=None)
        assert [finding["cause"] for finding in result["findings"]] == ["not-resumed"]
    assert reasons(cluster) == held


def test_an_interrupt_while_salloc_waits_leaves_the_node_drained(cluster):
    cluster.restart(nodes=8)
    cluster.as_root(
        "scontrol update NodeName=n3 State=DRAIN Reason=dimm; scontrol update Partition=main State=DOWN"
    )
    waiting = "until squeue -h | grep -q PD; do sleep 0.2; done"
    run = cluster.run(
        ["sh", "-c", f"nccl-diag sweep -w n3 & {waiting}; kill $!; wait $!"], user=None, status=2, timeout=40
    )
    cluster.as_root("scontrol update Partition=main State=UP")
    assert "its reason is: dimm" in run.stderr
    assert reasons(cluster) == {"n3": "dimm"}
    assert "No reservations" in cluster.run("scontrol show reservation").stdout
    assert cluster.run("squeue -h").stdout == ""


@pytest.mark.slow
def test_an_evenly_slow_reservation_fails_against_a_baseline(cluster):
    cluster.restart(nodes=8)
    cluster.as_root(
        "scontrol create reservation ReservationName=r StartTime=now Duration=9"
        " Users=alice Nodes=n[2-5] Flags=maint"
    )
    good = sweep(cluster, f"{WITH_NCCL} --reservation r", status=0)
    assert [node["name"] for node in good["nodes"]] == ["n2", "n3", "n4", "n5"]
    again = f"nccl-diag sweep --json {WITH_NCCL} --reservation r --baseline {good['folder']}/sweep.json"
    slow = json.loads(cluster.run(again, status=1, env={"STANDIN_RATE": "100000"}).stdout)
    assert [node["result"] for node in slow["nodes"]] == ["below-baseline"] * 4
    assert (
        "would be of NCCL all-reduce of 16K, eth0"
        in cluster.run(f"{again} --interface eth0", status=2).stderr
    )
