"""`nccl-diag fabric` on made-up counters of 12 nodes under 3 leaves, with 16 spines. It needs no cluster."""

import json
import os
import random
import re
import subprocess

import pytest

from harness import BUILD

FLOW = 2.5e8  # Bytes a second between each two nodes.
START = 1_700_000_000
READINGS = {
    "ifconfig": "{0}: flags=4163<UP,BROADCAST,RUNNING>  mtu 9216\n  RX packets 9  bytes {1} (1.0 GiB)\n"
    "  RX errors 0  dropped {3}  overruns 0\n  TX packets 9  bytes {2} (1 GiB)\n TX errors 0  dropped {4}\n",
    "old": "{0}  Link encap:Ethernet\n  UP BROADCAST RUNNING  MTU:9216\n  RX packets:9 errors:0 dropped:{3}\n"
    "  TX packets:9 errors:0 dropped:{4}\n  RX bytes:{1} (1.0 GiB)  TX bytes:{2} (1.0 GiB)\n",
    "ip": "7: {0}: <BROADCAST,UP,LOWER_UP> mtu 9216\n  RX:  bytes packets errors dropped\n  {1} 9 0 {3}\n"
    "  TX:  bytes packets errors dropped\n  {2} 9 0 {4}\n",
}


def collect(folder, spine_for, form="ip", drops=0, with_bwm=False, pairs=None):
    """Every node sends to every other; `spine_for(leaf)` hashes a flow toward that leaf."""
    rates = [{f"swp{port}": [0, 0] for port in range(1, 17)} for _ in range(3)]
    for one, other in pairs or [(one, other) for one in range(12) for other in range(12) if one != other]:
        spine = f"swp{1 + spine_for(other // 4)}"
        for way, node, peer in ((0, one, other), (1, other, one)):
            rates[node // 4].setdefault(f"swp{17 + node % 4}s{peer % 2}", [0, 0])[way] += FLOW
            if one // 4 != other // 4:
                rates[node // 4][spine][1 - way] += FLOW
    for leaf, ports in enumerate(rates):
        aliases = "State  Name  Mode  Alias\n-----  ----  ----  -----\nDN  swp32  Default\n"
        counters = rows = ""
        for port in ports:
            alias = f"R07_gx{4 * leaf + int(port[3:5]) - 16:03}-r{port[-1]}" if "s" in port[1:] else ""
            aliases += f"UP  {port}  Trunk/L2  {alias}\n"
        for time in (0, 100):
            counters += "" if with_bwm else f"{START + time}\n"
            for port, (received, sent) in ports.items():
                dropped = drops * (leaf + 1) if time and sent and "s" not in port[1:] else 0
                counters += READINGS[form].format(
                    port, int(received * time), int(sent * time), 7, 7 + dropped
                )
                rows += f"{START + time};{port};{sent:.2f};{received:.2f};{sent + received:.2f};0;0\n"
        (folder / f"leaf{leaf}.alias").write_text(aliases)
        (folder / f"leaf{leaf}-ifconfig.txt").write_text(counters)
        if with_bwm:
            (folder / f"bwm_leaf{leaf}.csv").write_text(rows)


def fabric(*words):
    argv = [BUILD / "bin/nccl-diag", "fabric", "--json", *words]
    return subprocess.run(argv, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(("form", "with_bwm"), [("ifconfig", True), ("old", False), ("ip", False)])
def test_one_spine_for_each_leaf_is_flagged(tmp_path, form, with_bwm):
    collect(tmp_path, lambda leaf: 5 * leaf, form, 150_000, with_bwm)
    run = fabric(tmp_path, "--html", tmp_path / "graphs.html")
    result = json.loads(run.stdout)
    assert run.returncode == 1
    assert [len(result[tier]) for tier in ("nodes", "leaves", "spines")] == [12, 3, 16]
    assert [(each["busiest"], each["share"]) for each in result["spreads"] if each["way"] == "down"] == [
        ("swp1", 1),
        ("swp6", 1),
        ("swp11", 1),
    ]
    assert {finding["cause"] for finding in result["findings"]} == {"ecmp-imbalance", "packet-drops"}
    assert {"way": "up", "from": "leaf2", "to": "swp6", "traffic": 32, "drops": 450_000} in result["links"]
    assert {"way": "down", "from": "leaf0", "to": "gx001", "traffic": 22, "drops": 0} in result["links"]
    assert "leaf2 to swp6: 32 Gb/s, 450000 drops" in (tmp_path / "graphs.html").read_text()


def test_fair_hashing_is_not_flagged(tmp_path):
    hashing = random.Random(1)
    for _ in range(20):
        collect(tmp_path, lambda _: hashing.randrange(16))
        assert json.loads(fabric(tmp_path).stdout)["findings"] == []
        assert fabric(tmp_path, "--flows", "32").returncode == 0


def test_a_ring_has_too_few_flows_to_blame_the_hash(tmp_path):
    collect(tmp_path, lambda leaf: leaf, pairs=[(node, (node + 1) % 12) for node in range(12)])
    run = fabric(tmp_path)
    assert run.returncode == 0
    assert {finding["cause"] for finding in json.loads(run.stdout)["findings"]} == {"few-flows"}


def test_what_is_missing_or_wrong_is_named(tmp_path):
    collect(tmp_path, lambda leaf: leaf)
    (tmp_path / "leaf1.alias").unlink()
    assert "leaf1 has no aliases" in fabric(tmp_path).stderr
    (tmp_path / "leaf0.csv").write_text(f"{START};swp1;1.2G;0;0\n")
    assert "leaf0.csv:1: a rate must be a plain number, not '1.2G'" in fabric(tmp_path).stderr


def test_readings_in_the_wrong_order_are_not_taken_for_drops(tmp_path):
    (tmp_path / "a.alias").write_text("UP swp1 Trunk/L2 gx001\n")
    for name, count in (("old", 900_000), ("new", 900_050)):
        (tmp_path / f"a.{name}").write_text(READINGS["ip"].format("swp1", count, count, count, count))
    assert "a's counters fall" in fabric(tmp_path).stderr


@pytest.mark.parametrize("gap", [" ", ":", "-"])
@pytest.mark.parametrize("line", ["UP {} Trunk/L2 to {}\n", "7: {}: <UP,LOWER_UP> mtu 9216\n  alias to {}\n"])
def test_an_alias_may_end_with_the_neighbours_port(tmp_path, gap, line):
    aliases = {"swp1": "spine1 swp7", "swp2": "spine2 swp7", "swp3": "gx001 eth0", "swp4": "gx001 eth1"}
    text = "".join(line.format(port, alias.replace(" ", gap)) for port, alias in aliases.items())
    (tmp_path / "a.alias").write_text(text)
    (tmp_path / "a.csv").write_text("".join(f"{START};{port};{FLOW};{FLOW};0\n" for port in aliases))
    result = json.loads(fabric(tmp_path).stdout)
    assert (result["spines"], result["nodes"]) == (["spine1", "spine2"], ["gx001"])


def test_the_collecting_script_gives_what_is_read(tmp_path):
    # In place of ssh, this runs the command here.
    (tmp_path / "here").write_text('#!/bin/sh\necho UP swp9 Trunk/L2 R07_gx001-r2\nexec sh -c "$3"\n')
    (tmp_path / "here").chmod(0o755)
    script = BUILD / "share/nccl-diag/collect-switch-counters"
    env = {"SSH": str(tmp_path / "here"), "PATH": os.environ["PATH"] + ":/usr/sbin"}
    subprocess.run([script, tmp_path / "out", "1", "admin@a.invalid", "b"], env=env, check=True, timeout=90)
    result = json.loads(fabric(tmp_path / "out").stdout)
    assert (result["leaves"], result["nodes"], result["unit"]) == (["a", "b"], ["gx001"], "Gb/s")


def rewrite_aliases(folder, change):
    for file in folder.glob("*.alias"):
        file.write_text(change(file.read_text()))


def name_spines(text, name):
    return re.sub(r"(?m)^(UP  swp(\d+)  Trunk/L2  )$", rf"\1{name}\2", text)


def outline(folder):
    result = json.loads(fabric(folder).stdout)
    causes = [finding["cause"] for finding in result["findings"]]
    return len(result["leaves"]), len(result["spines"]), "ecmp-imbalance" in causes


@pytest.mark.parametrize("fair", [True, False])
@pytest.mark.parametrize(
    "change",
    [
        lambda text: name_spines(text, "spine") + "".join(f"UP swp{n} Default\n" for n in range(40, 60)),
        lambda text: name_spines(text, "core") + "UP swp40 Default\n",
        lambda text: name_spines(text, "dc1-spine") + "UP swp49 Trunk/L2 leaf9b:swp49\n",
        lambda text: re.sub(r"(swp17s0  Trunk/L2  )\S+", r"\1", text),
    ],
    ids=["spare-ports", "unnamed-spines", "peer-link", "a-node-port-without-alias"],
)
def test_other_ports_are_not_taken_for_uplinks(tmp_path, change, fair):
    hashing = random.Random(1)
    collect(tmp_path, lambda leaf: hashing.randrange(16) if fair else leaf)
    rewrite_aliases(tmp_path, change)
    assert outline(tmp_path) == (3, 16, not fair)


def test_a_dash_in_a_name_does_not_make_a_port(tmp_path):
    collect(tmp_path, lambda leaf: leaf)
    rewrite_aliases(tmp_path, lambda text: re.sub(r"R07_gx(\d+)-r\d", r"h100-node\1", text))
    assert json.loads(fabric(tmp_path).stdout)["nodes"] == [f"h100-node{n:03}" for n in range(1, 13)]


@pytest.mark.parametrize("reading", ["{}-{}.txt", "{}-ifconfig-{}.txt", "{}.{}.txt"])
@pytest.mark.parametrize("name", ["leaf{}", "10.0.0.{}", "sw-{}"])
def test_files_may_be_named_by_address_and_numbered(tmp_path, name, reading):
    collect(tmp_path, lambda leaf: leaf)
    for leaf in range(3):
        (tmp_path / f"leaf{leaf}.alias").rename(tmp_path / f"{name.format(leaf)}.alias")
        both = tmp_path / f"leaf{leaf}-ifconfig.txt"
        for number, text in enumerate(both.read_text().split(f"{START + 100}\n"), 1):
            (tmp_path / reading.format(name.format(leaf), number)).write_text(text)
        both.unlink()
    assert outline(tmp_path) == (3, 16, True)


def test_leaves_that_share_a_name_are_refused(tmp_path):
    collect(tmp_path, lambda leaf: leaf)
    for file in list(tmp_path.iterdir()):
        file.rename(tmp_path / f"dc1.{file.name}")
    assert "give each leaf files of its own" in fabric(tmp_path).stderr
