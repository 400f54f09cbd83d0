"""The report command on what people have: files, folders and pipes. None of this needs Slurm."""

import gzip
import json
import shutil
import subprocess
import time

import pytest

from harness import BUILD, SOURCE

RECORDINGS = SOURCE / "tests/unit/post_mortem/recordings"
LOG = RECORDINGS / "never-calls-init.log"
REPORT = [BUILD / "bin/nccl-diag", "report", "--json"]
RANK_2 = [{"rank": 2, "host": "n3"}]


def report(*paths, status=1, **options):
    done = subprocess.run([*REPORT, *paths], capture_output=True, timeout=60, **options)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)["verdict"] if done.stdout else None, done.stderr.decode()


def save_stalled_step(folder):
    """Four ranks inside a collective, in which the probe could not tell one from another."""
    view = {"serial": 1, "id": 7, "size": 4, "state": "ready", "profiled": True, "started": 11, "running": 11}
    tasks = [
        {
            "id": rank,
            "node": f"n{rank + 1}",
            "contact": "live",
            "processes": [{"pid": 5, "is_task": True, "communicators": [{**view, "rank": rank}]}],
        }
        for rank in range(4)
    ]
    folder.mkdir(parents=True)
    (folder / "evidence.json").write_text(json.dumps({"format": 1, "step": "7.0", "now": 60, "tasks": tasks}))


def test_compressed_standard_input_is_read_and_quoted():
    verdict, _ = report("-", input=gzip.compress(LOG.read_bytes()))
    assert (verdict["cause"], verdict["culprits"]) == ("rank-missing", RANK_2)
    [quote] = (line for line in verdict["evidence"] if line.startswith("stdin:"))
    _, number, _, text = quote.split(":", 3)
    assert LOG.read_text().splitlines()[int(number) - 1].endswith(text)


def test_a_folder_is_read_without_its_code_its_data_and_its_loops(tmp_path):
    (tmp_path / "logs/attempt_0").mkdir(parents=True)
    shutil.copy(LOG, tmp_path / "logs/attempt_0")
    (tmp_path / "notes.md").write_text("srun: error: n1: task 0: Out Of Memory\n")
    (tmp_path / "model.pt").write_bytes(b"PK\x03\x04")
    (tmp_path / "logs/loop").symlink_to(tmp_path)
    verdict, complaints = report(tmp_path)
    assert (verdict["culprits"], complaints) == (RANK_2, "")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_log_in_utf_16_is_refused_alone_and_skipped_among_others(tmp_path, encoding):
    message = "wide.log: skipped: it is binary or UTF-16; save it as UTF-8 text"
    for name in ("wide.log", "results.csv"):
        (tmp_path / name).write_text("\ufeffsrun: error: n1: task 0: Out Of Memory\n", encoding=encoding)
    assert message in report(tmp_path / "wide.log", status=2)[1]
    shutil.copy(LOG, tmp_path)
    verdict, complaints = report(tmp_path)
    assert verdict["culprits"] == RANK_2
    assert message in complaints and "results.csv" not in complaints


def test_one_unreadable_input_leaves_the_others():
    verdict, complaints = report("no-such-file", LOG)
    assert verdict["culprits"] == RANK_2
    assert "no-such-file: skipped: No such file" in complaints
    assert "No such file" in report("no-such-file", status=2)[1]


@pytest.mark.parametrize(
    ("kept", "name"), [("ras-behind.txt", "ras-0.txt"), ("flight-recorder/*", "flight-recorder_2")]
)
def test_what_the_agent_kept_names_a_rank_that_the_probe_could_not(tmp_path, kept, name):
    step = tmp_path / "7.0"
    save_stalled_step(step)
    assert report(step)[0]["cause"] == "collective-stall"
    for file in RECORDINGS.glob(kept):
        shutil.copy(file, step / (name if name.startswith("ras") else file.name))
    verdict, _ = report(step)
    assert (verdict["cause"], verdict["culprits"]) == ("rank-behind", RANK_2)
    assert any(name in line for line in verdict["evidence"])


def test_two_saved_steps_are_not_merged(tmp_path):
    save_stalled_step(tmp_path / "7.0")
    save_stalled_step(tmp_path / "7.1")
    assert "--summary" in report(tmp_path, status=2)[1]


def test_a_long_input_shows_progress():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*REPORT, "-"], **pipes) as reader:
        # More than a pipe holds, so that it has begun to read before the pause.
        reader.stdin.write(b"step 1\n" * 20_000)
        reader.stdin.flush()
        time.sleep(1.1)
        output, progress = reader.communicate(LOG.read_bytes(), timeout=60)
    assert progress.startswith(b"nccl-diag: read 0 MB")
    assert json.loads(output)["verdict"]["culprits"] == RANK_2
