"""The variables that tell a task its place in the step."""

import pytest

PLACE = ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK"]


def environments(cluster, command, **options):
    """The environment of each task, by its id. In `command`, ENV stands for the program."""
    program = cluster.write("save_env", '#!/bin/sh\nexec env -0 >"env.$SLURM_PROCID"\n')
    cluster.run(command.replace("ENV", str(program)), **options)
    files = sorted(cluster.folder.glob("env.*"), key=lambda file: int(file.suffix[1:]))
    return [dict(entry.split("=", 1) for entry in file.read_text().split("\0")[:-1]) for file in files]


def places(tasks, prefix="NCCL_DIAG_"):
    return [tuple(int(task[prefix + name]) for name in PLACE) for task in tasks]


def masters(tasks, prefix="NCCL_DIAG_"):
    return {(task[prefix + "MASTER_ADDR"], task[prefix + "MASTER_PORT"]) for task in tasks}


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ("-N2 -n3 --mpi=pmix", [(0, 3, 0, 2, 0), (1, 3, 1, 2, 0), (2, 3, 0, 1, 1)]),
        ("-N2 -n3 --mpi=none", [(0, 3, 0, 2, 0), (1, 3, 1, 2, 0), (2, 3, 0, 1, 1)]),
        ("-N2 -n3 --export=NONE", [(0, 3, 0, 2, 0), (1, 3, 1, 2, 0), (2, 3, 0, 1, 1)]),
        ("-N2 -n3 --distribution=cyclic", [(0, 3, 0, 2, 0), (1, 3, 0, 1, 1), (2, 3, 1, 2, 0)]),
    ],
)
def test_each_task_learns_its_place(cluster, layout, expected):
    tasks = environments(cluster, f"srun {layout} -w n[2-3] --nccl-diag=on ENV")
    assert places(tasks) == expected
    ((address, _),) = masters(tasks)
    assert address == "n2"
    assert not any(name in task for task in tasks for name in [*PLACE, "MASTER_ADDR", "MASTER_PORT"])


def test_the_master_is_the_node_of_task_0_wherever_that_is(cluster):
    hosts = cluster.write("hosts", "n3\nn1\nn3\n")
    command = "srun -n3 --distribution=arbitrary --nccl-diag=on ENV"
    tasks = environments(cluster, command, env={"SLURM_HOSTFILE": str(hosts)})
    assert {address for address, _ in masters(tasks)} == {tasks[0]["SLURMD_NODENAME"]} == {"n3"}


def test_a_heterogeneous_step_is_one_world(cluster):
    # With PMIx, Slurm 22.05 now and then never ends a heterogeneous step, even with no plugin loaded.
    tasks = environments(cluster, "srun -Q --mpi=none --nccl-diag=on -N1 -n2 -w n3 ENV : -N2 -w n[1-2] ENV")
    assert places(tasks) == [(0, 4, 0, 2, 0), (1, 4, 1, 2, 0), (2, 4, 0, 1, 1), (3, 4, 0, 1, 2)]
    ((address, _),) = masters(tasks)
    assert address == "n3"


def test_the_steps_of_a_job_get_different_ports(cluster):
    step = "srun --nccl-diag=on printenv NCCL_DIAG_MASTER_PORT"
    first, second = cluster.run(f"salloc sh -c '{step}; {step}'").stdout.split()
    assert first != second


@pytest.mark.parametrize("mode", ["on", "off"])
def test_ranks_torch_sets_pytorchs_names(cluster, mode):
    tasks = environments(cluster, f"srun -N2 --ntasks-per-node=2 --nccl-diag={mode},ranks=torch ENV")
    assert places(tasks, "") == [(0, 4, 0, 2, 0), (1, 4, 1, 2, 0), (2, 4, 0, 2, 1), (3, 4, 1, 2, 1)]
    assert masters(tasks, "") == masters(tasks)
    assert all(("NCCL_DIAG_AGENT" in task) == (mode == "on") for task in tasks)


def test_ranks_torch_keeps_the_users_own_master(cluster):
    own = {"MASTER_ADDR": "gpu01", "MASTER_PORT": "1234"}
    tasks = environments(cluster, "srun -N2 --nccl-diag=on,ranks=torch ENV", env=own)
    assert masters(tasks, "") == {("gpu01", "1234")}


def test_no_task_sees_the_steps_key(cluster):
    (task,) = environments(cluster, "srun --nccl-diag=on ENV")
    assert [name for name in task if name == "NCCL_DIAG_KEY" or name.startswith("SLURM_NCCL_DIAG")] == []


def test_the_ranks_meet_through_these_variables_alone(cluster):
    assert "all sums correct" in cluster.run("srun -N4 --mpi=none --nccl-diag=on train").stdout
