"""The administrator's file, and how the plugin copes with a broken installation."""

import pytest

from harness import wait_until

SHOW = "sh -c 'echo agent=${NCCL_DIAG_AGENT:+yes}'"


@pytest.mark.parametrize(
    ("site", "option", "watched"),
    [
        ("mode=watch", "", True),
        ("\ufeff# Ours\r\n\r\nMode = watch\r\n", "", True),
        ("mode=watch", "--nccl-diag=off", False),
        ("notice=5", "", False),
        ("max_mode=off", "--nccl-diag=on", False),
        ("mode=on\nenabled=off", "--nccl-diag=on", False),
    ],
)
def test_the_site_decides_who_is_watched(cluster, site, option, watched):
    cluster.set_site(site)
    step = cluster.run(f"srun {option} {SHOW}")
    assert (step.stdout, step.stderr) == ("agent=yes\n" if watched else "agent=\n", "")


def test_a_job_keeps_its_ranks_when_the_site_is_switched_off(cluster):
    cluster.set_site("enabled=off")
    step = cluster.run("srun -N2 --nccl-diag=on,ranks=torch sh -c 'echo $RANK$NCCL_DIAG_AGENT$LD_PRELOAD'")
    assert (sorted(step.stdout.split()), step.stderr) == (["0", "1"], "")


def test_the_sites_keys_are_defaults_for_the_users(cluster):
    cluster.set_site("mode=watch\ndir=site-folder")
    cluster.run("srun -N2 train")
    cluster.run("srun -N2 --nccl-diag=on train")
    cluster.run("srun -N2 --nccl-diag=on,dir=own-folder train")
    folders = [report.parents[1].name for report in cluster.folder.glob("*/*/report.json")]
    assert sorted(folders) == ["own-folder", "site-folder", "site-folder"]


@pytest.mark.parametrize("site", ["max_mode=watch", "max_mode=wathc"])
def test_a_cap_or_a_mistake_in_the_file_keeps_on_from_ending_a_step(cluster, site):
    cluster.set_site(site)
    step = cluster.start("srun -N4 --nccl-diag=on,notice=1,timeout=1 train --fault skip-init")
    step.wait_for(r"\[rank-missing\]")
    with pytest.raises(TimeoutError):
        step.wait(timeout=5)
    assert ("line 1" in step.stderr) == ("wathc" in site)


def test_the_collector_listens_within_sruns_ports(cluster):
    cluster.restart(slurm_conf="SrunPortRange=41000-41100\n")
    step = cluster.start("srun -N2 --nccl-diag=on sh -c 'echo ready; read line'")
    step.wait_for("ready")
    (collector,) = cluster.processes("nccl-diag-collector")
    listed = cluster.run("ss -Hltnp").stdout.splitlines()
    (port,) = [int(line.split()[3].rpartition(":")[2]) for line in listed if collector.name()[:15] in line]
    assert 41000 <= port <= 41100


@pytest.mark.parametrize(
    "part", ["libexec/nccl-diag/nccl-diag-agent", "libexec/nccl-diag/nccl-diag-collector"]
)
def test_a_missing_program_costs_the_job_nothing_and_drains_no_node(cluster, part):
    file = cluster.stage / part
    hidden = file.rename(file.with_suffix(".hidden"))
    try:
        step = cluster.run("srun -N4 --nccl-diag=on train")
    finally:
        hidden.rename(file)
    assert "all sums correct" in step.stdout
    assert f"cannot run {file}" in step.stderr
    wait_until(lambda: cluster.run("sinfo -ho %t").stdout == "idle\n", "idle nodes")


def test_a_folder_that_cannot_be_written_costs_the_job_nothing(cluster):
    step = cluster.run("srun -N2 --nccl-diag=on,dir=/proc/reports train")
    assert "all sums correct" in step.stdout
