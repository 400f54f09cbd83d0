"""report.html in headless Chromium. These need no cluster."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, SOURCE, slow
from harness.plain_logs import nccl_log
from harness.saved_jobs import calls_of, save_job

playwright = pytest.importorskip("playwright.sync_api", reason="scripts/setup installs Playwright")

MISMATCH = "aaaaaaaaaaba"
BEHIND = "a" * 11
MARKUP = "</script><img src=x onerror=document.title=1><b>'\"&amp;"


@pytest.fixture(scope="module")
def browser():
    os.environ["PLAYWRIGHT_BROWSERS_PATH"] = "0"  # Within build/venv, where scripts/setup puts Ubuntu's.
    with playwright.sync_playwright() as driver:
        program = shutil.which("chromium-headless-shell")
        if not program and not (BUILD / "venv/has-chromium").exists():
            pytest.skip("scripts/setup has found no Chromium for this system")
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    """Opens the page of a saved step or a log. It must raise no error and ask for no other file."""
    file, trouble = tmp_path / "page.html", []

    def open_page(source: Path, status: int = 1, **options):
        result = subprocess.run([BUILD / "bin/nccl-diag", "report", "--html", file, source], timeout=120)
        assert result.returncode == status
        page = browser.new_page(**options)
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("request", lambda request: request.url == file.as_uri() or trouble.append(request.url))
        page.goto(file.as_uri())
        return page

    yield open_page
    assert trouble == []


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def test_every_view_shows_the_rank_that_is_behind(show, tmp_path):
    page = show(save_job(tmp_path, 32, 13, BEHIND))
    assert texts(page, "h1") == [
        "ranks 0-12,14-31 have waited 51 s in collective 12 for rank 13 on gpu0001 at train.py:7"
    ]
    assert texts(page, "#map .cells .blamed") == ["13"]
    assert page.locator("#map .cells .waiting").count() == 31
    assert texts(page, "#waits svg g") == ["31 ranks0-12,14-31", "rank 13gpu0001"]
    assert texts(page, "#stacks .holds-culprit .frame") == ["load_batch train.py:7"]
    assert texts(page, "#timeline .lane button")[0] == "rank 13 on gpu0001"
    assert texts(page, "#operations .focus td") == ["12", "AllReduce of 65536 float32 (sum)", "not issued"]
    assert texts(page, "#logs .own") == ["gpu0001:5005:5005 [5] NCCL INFO NET/IB : No device found."]
    assert "3 — rank 13 on gpu0001" in page.locator("#differences tr", has_text="GID_INDEX").inner_text()


def test_the_filter_and_the_map_choose_ranks(show, tmp_path):
    page = show(save_job(tmp_path, 32, 13, BEHIND))
    for typed, count in [("0-3, 9", 5), ("GPU0002", 8), ("99", 0), ("", 32)]:
        page.fill("#filter", typed)
        assert page.locator("#map .cells i:not(.unselected)").count() == count
    page.locator("#map .cells i", has_text="21").click()
    assert page.input_value("#filter") == "21"
    assert texts(page, "#logs .aligned td")[-1].endswith("rank 21 nranks 32 - Init COMPLETE")
    assert "load_batch" not in page.inner_text("#stacks")


def test_a_chain_of_waits_is_drawn_towards_the_culprit(show, tmp_path):
    # Rank 13's node waits for it in a group of its own, and the other nodes wait for that node.
    file = save_job(tmp_path, 32, 13, BEHIND) / "evidence.json"
    evidence = json.loads(file.read_text())
    for task in evidence["tasks"][8:16]:
        views = task["processes"][0]["communicators"]
        views.append(views[0] | {"serial": 2, "id": 2, "rank": task["id"] - 8, "size": 8})
        views[0]["calls"] = calls_of(BEHIND)
    file.write_text(json.dumps(evidence))
    page = show(tmp_path)
    boxes = page.locator("#waits svg g").all()
    boxes.sort(key=lambda box: box.bounding_box()["x"])
    assert [box.locator("text").first.text_content() for box in boxes] == ["24 ranks", "7 ranks", "rank 13"]


def test_the_page_of_a_plain_log(show, tmp_path):
    log = tmp_path / "slurm-7.out"
    log.write_text(nccl_log([1, 2, 3, 4], killed=2))
    page = show(log)
    assert texts(page, "#map .node.named") == ["n32"]
    assert page.locator("#timeline .stage7:not(.swatch)").count() == 4
    assert "slurm-7.out:21: srun: error: n3: task 2: Killed" in page.inner_text("#logs")

    log.write_text("Traceback (most recent call last):\nRuntimeError: NCCL error: unhandled system error\n")
    assert texts(show(log), "#verdict .cause") == ["nccl-error"]


@pytest.mark.parametrize(("ranks", "culprit"), [(1024, 901), slow(16384, 9301)])
def test_a_large_job(show, tmp_path, ranks, culprit):
    page = show(save_job(tmp_path, ranks, culprit, MISMATCH), viewport={"width": 1280, "height": 900})
    assert texts(page, "#operations .odd") == ["Broadcast of 65536 float32, root 0"]
    assert page.locator("#map .cells i").count() == ranks
    assert page.locator("#map .nodes").bounding_box()["height"] < 900
    # Apart from the map, no section grows with the job.
    assert page.locator("body *:not(#map *)").count() < 1000
    assert (tmp_path / "page.html").stat().st_size < 4 << 20
    page.fill("#filter", str(ranks - 1))
    assert texts(page, "#logs .aligned td")[-1].startswith(f"gpu{ranks // 8 - 1:04}:5007:5007 [7]")
    page.fill("#filter", "")
    page.locator("#map .cells .blamed").click()
    assert page.input_value("#filter") == str(culprit)


def test_a_jobs_text_stays_text(show, tmp_path):
    def spoil(task):
        (process,) = task["processes"]
        task["node"] = process["stacks"]["threads"][0]["frames"][-1]["function"] = MARKUP
        process["environment"][MARKUP] = MARKUP
        process["log"] |= {"tail": [MARKUP], "events": [{"text": MARKUP, "file": MARKUP}]}

    folder = save_job(tmp_path, 8, 3, BEHIND, spoil)
    page = show(folder)
    for view in ["verdict", "map", "waits", "stacks", "timeline", "operations", "logs", "differences"]:
        assert MARKUP in page.text_content(f"#{view}")
    assert page.locator("img").count() == 0 and page.title() == "nccl-diag: rank-behind in 4211.0"

    plain = show(folder, java_script_enabled=False)
    assert f"rank 3 on {MARKUP} at train.py:7" in plain.inner_text("pre")


def test_steps_lags_and_the_split_of_time_are_drawn(show, tmp_path):
    saved = json.loads((SOURCE / "tests/saved/format-1/healthy/evidence.json").read_text())
    times = [1] * 6 + [1.5] * 3 + [9]
    saved["training"] = {
        "count": 10,
        "spans": [{"last": n, "count": 1, "median": time, "total": time} for n, time in enumerate(times, 1)],
        "slowdown": {"first_step": 7, "steps": 4, "before": 1, "after": 1.5},
        "lags": [{"step": 6, "permille": [0, 0, 0, 0]}, {"step": 10, "permille": [0, 0, 330, 0]}],
        "stalled": 7.5,
        "waiting": 2,
    }
    (tmp_path / "evidence.json").write_text(json.dumps(saved))
    page = show(tmp_path / "evidence.json", status=0)
    assert [page.locator(f"#steps .plot i.{kind}").count() for kind in ("waiting", "failed", "idle")] == [
        6,
        3,
        1,
    ]
    assert "computing: 51%, 10 s" in page.inner_text("#steps")
    page.click("#steps .plot i.blamed")
    assert page.input_value("#filter") == "2"
