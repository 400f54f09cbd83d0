"""`nccl-diag env`, which needs no cluster."""

import json
import os
import shlex
import subprocess

import pytest

from harness.stage import BUILD

# The kinds of mistake that public bug reports show, with the variable at fault and the line to use.
MISTAKES = [
    ("NCCL_SOCKET_IFNAEM=eno2", "NCCL_SOCKET_IFNAEM", "export NCCL_SOCKET_IFNAME=eno2"),
    ("GLOO_SOCKET_FNAME=eno2", "GLOO_SOCKET_FNAME", "export GLOO_SOCKET_IFNAME=eno2"),
    ("GLOO_VERBOSE=2", "GLOO_VERBOSE", "unset GLOO_VERBOSE"),
    ("NCCL_SHM_DISABLED=1", "NCCL_SHM_DISABLED", "export NCCL_SHM_DISABLE=1"),
    ("NCCL_P2P_DISABLE=True", "NCCL_P2P_DISABLE", "export NCCL_P2P_DISABLE=1"),
    ("NCCL_SOCKET_IFNAME='\u201cib3\"'", "NCCL_SOCKET_IFNAME", "export NCCL_SOCKET_IFNAME=ib3"),
    ("NCCL_SOCKET_IFNAME=docker1", "NCCL_SOCKET_IFNAME", "export NCCL_SOCKET_IFNAME='^lo,docker,"),
    ("NCCL_SOCKET_IFNAME=^lo,^virbr", "NCCL_SOCKET_IFNAME", "export NCCL_SOCKET_IFNAME='^lo,virbr'"),
    ("NCCL_SOCKET_IFNAME=mlx5_4,mlx5_5", "NCCL_SOCKET_IFNAME", "export NCCL_SOCKET_IFNAME="),
    ("NCCL_IB_HCA=ib2", "NCCL_IB_HCA", "unset NCCL_IB_HCA"),
    ("NCCL_DEBUG=VERBOSE", "NCCL_DEBUG", "export NCCL_DEBUG=INFO"),
    ("NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=ERROR", "NCCL_DEBUG_SUBSYS", "unset NCCL_DEBUG_SUBSYS"),
    ("NCCL_TIMEOUT=600", "NCCL_TIMEOUT", "unset NCCL_TIMEOUT"),
    ("NCCL_IB_TIMEOUT=21 NCCL_IB_RETRY_CNT=10", "NCCL_IB_RETRY_CNT", "export NCCL_IB_RETRY_CNT=7"),
    ("NCCL_SOCKET_NTHREADS=24", "NCCL_SOCKET_NTHREADS", "export NCCL_SOCKET_NTHREADS=16"),
    (
        "NCCL_SOCKET_NTHREADS=16 NCCL_NSOCKS_PERTHREAD=8",
        "NCCL_NSOCKS_PERTHREAD",
        "export NCCL_NSOCKS_PERTHREAD=4",
    ),
    ("NCCL_ALGO=collnet", "NCCL_ALGO", "unset NCCL_ALGO"),
    ("NCCL_ALGO=CollNetChain", "NCCL_ALGO", "unset NCCL_ALGO"),
]

# In the manner of clouds' and centres' own advice, each with something that a careless rule would flag.
VALID = [
    "FI_PROVIDER=efa FI_EFA_USE_HUGE_PAGE=0 NCCL_DEBUG=INFO NCCL_SOCKET_IFNAME=^lo,docker,veth_def"
    " NCCL_BUFFSIZE=16777216 NCCL_TUNER_PLUGIN=/opt/ofi/libtuner.so",
    "NCCL_NET=GPUDirectTCPX_v8 NCCL_GPUDIRECTTCPX_CTRL_DEV=eth0 NCCL_ALGO=Ring NCCL_PROTO=Simple"
    " NCCL_GPUDIRECTTCPX_RX_BINDINGS='eth1:2-9;eth2:10-17'"
    " NCCL_DYNAMIC_CHUNK_SIZE=262144 NCCL_NET_GDR_LEVEL=PIX NCCL_CROSS_NIC=0",
    "UCX_IB_PCI_RELAXED_ORDERING=on UCX_TLS=rc UCX_NET_DEVICES=eth1 NCCL_SOCKET_IFNAME=eth1"
    " NCCL_TOPO_FILE=/opt/topology.xml CUDA_DEVICE_ORDER=PCI_BUS_ID",
    "NCCL_NET='AWS Libfabric' NCCL_PROTO=^LL NCCL_NET_GDR_LEVEL=SYS FI_CXI_RX_MATCH_MODE=hybrid",
    "NCCL_NET_PLUGIN=none NCCL_IB_HCA=ibp NCCL_IB_ADDR_FAMILY=AF_INET6 NCCL_IB_ADDR_RANGE=fd17::/32",
    "NCCL_DEBUG=warn NCCL_SOCKET_IFNAME==bond0 NCCL_IB_HCA=mlx5_0,mlx5_1",
    "HSA_NO_SCRATCH_RECLAIM=1 RCCL_MSCCL_ENABLE=0 NCCL_MIN_NCHANNELS=112",
]


def env(*arguments, settings="", status=None):
    variables = dict(word.split("=", 1) for word in shlex.split(settings))
    argv = [BUILD / "bin/nccl-diag", "env", *map(str, arguments)]
    libraries = {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
    done = subprocess.run(argv, env=libraries | variables, capture_output=True, text=True, timeout=60)
    assert status in (None, done.returncode), done.stdout + done.stderr
    return done


def findings(*arguments, settings=""):
    done = env("--json", *arguments, settings=settings)
    found = [each for each in json.loads(done.stdout)["findings"] if each["severity"] != "note"]
    assert done.returncode == any(each["severity"] == "error" for each in found)
    return {each["variable"]: each for each in found}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def node(tmp_path):
    """The root folder of a node with one InfiniBand port."""
    for name, text in {"state": "4: ACTIVE", "link_layer": "InfiniBand", "rate": "200 Gb/sec"}.items():
        write(tmp_path / "node/sys/class/infiniband/mlx5_0/ports/1" / name, text + "\n")
    return tmp_path / "node"


@pytest.mark.parametrize(("settings", "variable", "fix"), MISTAKES)
def test_a_mistake_is_reported_with_the_line_to_use(settings, variable, fix):
    found = findings("--no-host", "--nodes", 2, settings=settings)
    assert list(found) == [variable]
    assert found[variable]["message"].startswith(variable + "=")
    assert found[variable]["fix"].startswith(fix)


@pytest.mark.parametrize("settings", VALID)
@pytest.mark.parametrize("release", [[], ["--nccl-version", "2.28.9"]])
def test_a_valid_block_raises_no_warning(settings, release):
    assert findings("--no-host", "--nodes", 16, *release, settings=settings) == {}


@pytest.mark.parametrize("interface", ["lo", "docker0"])
def test_a_local_interface_is_an_error_only_across_nodes(interface):
    settings = f"NCCL_SOCKET_IFNAME={interface} GLOO_SOCKET_IFNAME={interface} NCCL_IB_DISABLE=1"
    assert findings("--no-host", "--nodes", 1, settings=settings) == {}
    assert findings("--no-host", "--nodes", 2, settings=settings)["NCCL_SOCKET_IFNAME"]["severity"] == "error"


def test_an_interface_that_this_node_lacks_is_an_error():
    assert findings("--no-host", settings="NCCL_SOCKET_IFNAME=enp99s9") == {}
    assert findings(settings="NCCL_SOCKET_IFNAME=enp99s9")["NCCL_SOCKET_IFNAME"]["severity"] == "error"


def test_a_plugin_is_looked_for(node):
    settings = "NCCL_NET='AWS Libfabric' NCCL_NET_PLUGIN=aws"
    assert "libnccl-net-aws.so" in findings("--root", node, settings=settings)["NCCL_NET_PLUGIN"]["message"]
    write(node / "usr/lib/libnccl-net-aws.so", "")
    assert findings("--root", node, settings=settings) == {}


def test_a_plugin_may_use_the_adapters_that_were_disabled(node):
    write(node / "usr/lib/libnccl-net.so", "")
    found = findings("--root", node, "--nodes", 2, settings="NCCL_IB_DISABLE=1")
    assert found["NCCL_IB_DISABLE"]["fix"] == "export NCCL_NET=Socket"


def test_a_script_that_keeps_its_settings_from_the_other_hosts(tmp_path):
    text = "export NCCL_IB_TC=8 NCCL_IB_SL=1\nmpirun -H a,b -x NCCL_IB_SL ./train\n"
    found = findings("--no-host", write(tmp_path / "run.sh", text))
    assert [(name, each["fix"]) for name, each in found.items()] == [("NCCL_IB_TC", "mpirun -x NCCL_IB_TC")]


def test_a_script_is_checked_and_not_run(tmp_path):
    mark = tmp_path / "ran"
    text = (
        f"#!/bin/bash\n#SBATCH -N 2\ntouch {mark}\nX=$(touch {mark})\nexport NCCL_SOCKET_IFNAME=lo\nsrun a\n"
    )
    script = write(tmp_path / "job.sbatch", text)
    assert findings("--no-host", script)["NCCL_SOCKET_IFNAME"]["place"] == f"{script}:5"
    assert findings("--no-host", script, "--nodes", 1) == {}
    assert not mark.exists()


def test_config_files_count_and_their_fix_has_their_syntax(tmp_path):
    file = write(tmp_path / "my.conf", "# Ours\nNCCL_IB_TC=300\nNCCL_IB_SL=99\n")
    found = findings("--no-host", settings=f"NCCL_CONF_FILE={file} NCCL_IB_SL=1")
    assert [(each["place"], each["fix"]) for each in found.values()] == [(f"{file}:2", "NCCL_IB_TC=255")]


def test_the_plan_says_who_sets_what_and_why(tmp_path, node):
    site = write(tmp_path / "site.conf", "env.NCCL_IB_SL=1\n[partition=big]\nenv.NCCL_IB_TC=96\n")
    options = ["--root", node, "--nodes", 2, "--site", site, "--partition", "big", "--nccl-diag=on,net=ib"]
    settings = "NCCL_IB_SL=2 NCCL_MY_TOKEN=hunter2"
    plan = json.loads(env(*options, "--json", settings=settings).stdout)["plan"]
    rows = {each["variable"]: (each["value"], each["set_by"]) for each in plan}
    assert rows["NCCL_IB_SL"] == ("2", "user")
    assert rows["NCCL_IB_TC"] == ("96", "site")
    assert rows["NCCL_NET"] == ("IB", "preset")
    assert rows["LD_PRELOAD"][1] == "nccl-diag"
    assert all(each["reason"] for each in plan if each["set_by"] != "user")
    text = env(*options, settings=settings).stdout
    assert "\nInfiniBand and RoCE\n  NCCL_IB_SL=2 " in text
    assert "hunter2" not in text


def test_a_shell_reads_back_what_is_exported(tmp_path):
    value = "it's $(touch x) `touch x` \"; touch x \\"
    site = write(tmp_path / "site.conf", f"env.NCCL_HOSTID={value}\n")
    lines = env("--no-host", "--export", "--site", site, "--nodes", 2, "--nccl-diag=on,net=socket").stdout
    argv = ["sh", "-c", 'eval "$0"; printenv NCCL_HOSTID NCCL_NET', lines]
    assert subprocess.check_output(argv, cwd=tmp_path, text=True, timeout=60) == f"{value}\nSocket\n"
    assert not (tmp_path / "x").exists()


def test_nothing_is_exported_without_a_preset():
    assert env("--export", "--nodes", 1, status=0).stdout == ""


@pytest.mark.parametrize("net", ["nvlink", "pcie", "shm"])
def test_a_transport_of_one_node_is_refused_for_two(net):
    done = env("--no-host", "--export", "--nodes", 2, f"--nccl-diag=on,net={net}", status=1)
    assert done.stdout == ""
    assert "only within one node" in done.stderr


@pytest.mark.parametrize(("partition", "mode"), [("debug", "watch"), ("gpu", "off")])
def test_the_mode_that_a_site_file_gives_a_partition_is_shown(tmp_path, partition, mode):
    site = write(tmp_path / "site.conf", "[partition=debug]\nmode=watch\n")
    options = ["--no-host", "--site", site, "--partition", partition]
    assert f"has the mode {mode}\n" in env(*options).stdout
    assert json.loads(env(*options, "--json").stdout)["site_mode"] == mode


def test_every_section_of_a_site_file_is_validated(tmp_path):
    site = write(tmp_path / "site.conf", "mode=watch\n[account=a]\nenv.NCCL_IB_TIMEOUT=22\n")
    env("--no-host", "--site", site, status=0)
    site.write_text("mode=watch\n[account=a]\nenv.NCCL_IB_TIMEOTU=22\n[partition=b]\ngrace=soon\n")
    found = findings("--no-host", "--site", site)
    assert found["NCCL_IB_TIMEOTU"]["fix"] == "env.NCCL_IB_TIMEOUT=22"
    assert found[""]["severity"] == "error" and "line 5" in found[""]["message"]


def test_a_site_file_with_net_ethernet_is_valid_without_a_node(tmp_path):
    site = write(tmp_path / "site.conf", "net=ethernet\n")
    assert findings("--no-host", "--site", site) == {}
    assert "net=ethernet is left out" in env("--no-host", "--export", "--site", site).stderr


def test_a_site_file_in_utf_16_is_refused(tmp_path):
    (tmp_path / "site.conf").write_text("# Ours\nmode=watch\n", encoding="utf-16")
    assert "UTF-16" in env("--no-host", "--site", tmp_path / "site.conf", status=2).stderr


def test_a_branch_is_not_judged_by_the_steps_size_or_this_node(tmp_path):
    text = "case $1 in a) export NCCL_SOCKET_IFNAME=lo ;; b) export NCCL_SOCKET_IFNAME=hsn9 ;; esac\nsrun a\n"
    assert "NCCL_SOCKET_IFNAME" not in findings("--nodes", 2, write(tmp_path / "job.sh", text))


@pytest.mark.parametrize(
    "arguments",
    ["/no/job.sh", "/", "--site /no.conf", "--nodes 0", "--nccl-version new", "--nccl-diag=on,net=x"],
)
def test_bad_usage_is_status_2(arguments):
    done = env(*arguments.split(), status=2)
    assert done.stdout == "" and done.stderr


def test_there_is_no_all_clear_while_lines_are_unread(tmp_path):
    script = write(tmp_path / "job.sh", "source site-env.sh\npython - <<END\na\nb\nEND\n")
    text = env("--no-host", script, status=0).stdout
    assert f"not read: {script}:1: site-env.sh is absent" in text
    assert f"not read: {script}:3-4: " in text
    assert text.endswith("\n0 errors, 0 warnings in what was read; 2 parts not read\n")
    assert f"not read: {script}:1: " in env("--no-host", "--export", script).stderr
    unread = json.loads(env("--no-host", "--json", script).stdout)["unread"]
    lines = [(each["file"], each["first_line"], each["last_line"]) for each in unread]
    assert lines == [(str(script), 1, 1), (str(script), 3, 4)]


def test_a_sourced_file_beside_the_script_is_read(tmp_path):
    script = write(tmp_path / "job.sh", "source site-env.sh\nsrun a\n")
    sourced = write(tmp_path / "site-env.sh", "export NCCL_IB_SL=1\n")
    assert env("--no-host", script).stdout.endswith("\nNothing is amiss\n")
    assert json.loads(env("--no-host", "--json", script).stdout)["unread"] == []
    sourced.write_text("export NCCL_IB_SL=99\n")
    assert findings("--no-host", script)["NCCL_IB_SL"]["place"] == f"{sourced}:1"


def test_a_sourced_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "1 part not read" in env("--no-host", write(tmp_path / "job.sh", "source pipe\n")).stdout
