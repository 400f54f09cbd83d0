"""Submits a template from examples/sbatch."""

import re

from .cluster import Cluster


def submit(
    cluster: Cluster, name: str, arguments: str = "", options: str = "", env: dict[str, str] | None = None
) -> str:
    """Gives the job's output. These nodes have no GPUs to ask for, so that line is left out."""
    text = (cluster.stage / f"examples/sbatch/{name}.sbatch").read_text()
    cluster.write(name, re.sub("#SBATCH --gpus-per-node=.*\n", "", text))
    submitted = f"sbatch --parsable --ntasks-per-node=1 -o out {options} {name} {arguments}"
    job = cluster.run(submitted, env=env).stdout.strip()
    cluster.run(["sh", "-c", f'while [ "$(squeue -h -j {job})" ]; do sleep 0.2; done'], timeout=150)
    output = (cluster.folder / "out").read_text()
    assert cluster.run(f"squeue -h -t all -j {job} -o %T").stdout == "COMPLETED\n", output
    return output
