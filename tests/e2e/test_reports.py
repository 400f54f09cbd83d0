"""What steps save for people and for later: the page, the JSON, the launch, diff and the summary."""

import json
import shutil

import pytest

from harness import BUILD
from harness.verdicts import RANK_2, SRUN, expect_verdict

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
COMMIT = "git -c user.name=test -c user.email=test@localhost commit -qam"


def check_against_schema(report):
    jsonschema = pytest.importorskip("jsonschema", reason="scripts/setup installs jsonschema")
    schema = json.loads((BUILD / "share/nccl-diag/report.schema.json").read_text())
    # Readers must allow new fields, but we must describe every field that we write.
    nodes = [schema]
    for node in nodes:
        nodes += [inner for inner in node.values() if isinstance(inner, dict)]
        if "properties" in node:
            node["additionalProperties"] = False
    jsonschema.validate(report, schema)


def newest_folder(step):
    return step.saved("report.json")[-1].parent


def test_a_hang_leaves_a_page_and_a_report_of_the_stated_shape(cluster):
    step = cluster.start(f"{SRUN} train --fault skip-init")
    expect_verdict(cluster, step, "rank-missing")
    folder = newest_folder(step)
    assert f"Report: nccl-diag/{folder.name}/report.html" in step.stderr
    page = (folder / "report.html").read_text()
    assert all(text in page for text in ["rank-missing", "wait_for_dataset_lock", "train --fault "])

    public = cluster.run(f"nccl-diag report --redact --json --html public.html {folder}", status=1).stdout
    assert json.loads(public)["verdict"]["culprits"] == [{"rank": 2, "host": "HOST3"}]
    public += (cluster.folder / "public.html").read_text()
    public += cluster.run(f"nccl-diag report --redact {folder}", status=1).stdout
    for private in ["n3", "10.77.0.", "alice", str(cluster.dir), str(cluster.stage)]:
        assert private not in public
    assert "wait_for_dataset_lock" in public

    check_against_schema(step.report())
    check_against_schema(json.loads(cluster.run(f"nccl-diag status --json {folder.name}", status=1).stdout))


@needs_git
def test_diff_and_summary_of_saved_steps(cluster):
    def run(nodes, fault):
        cluster.run(["sh", "-c", f"echo 'exec train {fault}' >job.sh"])
        return f"srun -N3 -w {nodes} --nccl-diag=on sh job.sh --hub-token hunter2"

    def diff(bad, *options):
        return cluster.run(["nccl-diag", "diff", *options, str(good), str(bad)], status=1).stdout

    first = run("n[1-3]", "")
    cluster.run(["sh", "-c", f"git init -q && git add job.sh && {COMMIT} one"])
    commit = cluster.run("git rev-parse HEAD").stdout[:12]
    good = newest_folder(cluster.run(first))
    launch = json.loads((good / "evidence.json").read_text())["launch"]
    assert launch["command"][1:3] == ["job.sh", "--hub-token"]
    assert not any("hunter2" in file.read_text() for file in good.iterdir())

    edited = newest_folder(cluster.run(run("n[1-3]", "--fault wrong-reduction")))
    alone = json.loads(diff(edited, "--json"))
    assert (alone["blamed"], alone["parting"]) == ("code", "after init, at collective 3")
    assert alone["bad"]["verdict"]["culprits"] == RANK_2
    (change,) = alone["changes"]
    assert change["good"] == commit and change["bad"].startswith(f"{commit} with uncommitted edits")

    cluster.run(["sh", "-c", f"{COMMIT} two"])
    moved = newest_folder(cluster.run(run("n[2-4]", "--fault wrong-reduction --fault-rank 1")))
    text = diff(moved)
    assert "Both the code and the nodes changed, so neither can be blamed yet" in text
    assert f"Run GOOD's code (git commit {commit}) on BAD's nodes (--nodelist=n[2-4])" in text
    assert "--nodelist=HOST2,HOST3,HOST" in diff(moved, "--redact")

    summary = json.loads(cluster.run("nccl-diag report --summary --json nccl-diag", status=1).stdout)
    assert {cause["cause"]: cause["runs"] for cause in summary["causes"]} == {
        "collective-mismatch": 2,
        "healthy": 1,
    }
    assert [(node["host"], node["named"]) for node in summary["nodes"]] == [("n3", 2)]


def test_a_git_that_hangs_costs_only_the_commit(cluster):
    cluster.write("git", "#!/bin/sh\necho $$ >git.pid\nexec sleep 60\n")
    step = cluster.run(
        "srun -N1 --nccl-diag=on train", env={"PATH": f"{cluster.folder}:{cluster.env['PATH']}"}
    )
    assert (cluster.folder / "git.pid").exists()
    launch = json.loads((newest_folder(step) / "evidence.json").read_text())["launch"]
    assert "commit" not in launch and launch["command"][0].endswith("train")
    cluster.expect_no_leftovers()
