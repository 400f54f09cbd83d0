"""The reference, man pages and completion agree with the program, and the manual's links lead somewhere."""

import re
import shlex
import subprocess

import pytest

from harness import BUILD, SOURCE

PAGES = sorted([*SOURCE.glob("*.md"), *SOURCE.glob("docs/**/*.md")])


def output_of(*argv, **options):
    result = subprocess.run(argv, capture_output=True, text=True, timeout=60, **options)
    return result.stdout + result.stderr


def nccl_diag(*words):
    return output_of(BUILD / "bin/nccl-diag", *words)


def man_page(name):
    return (BUILD / f"share/man/man{name[-1]}/{name}").read_text().replace("\\-", "-")


def test_the_reference_has_the_programs_own_tables():
    assert (SOURCE / "docs/reference.md").read_text().endswith(nccl_diag("manual")), "run scripts/reference"


def test_every_command_and_option_has_a_man_page():
    commands = re.findall(r"^  (\w+)  ", nccl_diag("--help").partition("ubcommands:")[2], re.M)
    assert {"run", "doctor", "bisect"} <= set(commands)
    for command in commands:
        assert f"nccl-diag-{command}" in man_page("nccl-diag.1")
        options = set(re.findall(r"--\w[\w-]*", nccl_diag(command, "--help"))) - {"--help"}
        assert options <= set(re.findall(r"--\w[\w-]*", man_page(f"nccl-diag-{command}.1")))


def test_every_key_is_in_the_man_pages_and_the_guides():
    keys = re.search("the keys are (.+)", nccl_diag("run", "--nccl-diag=on,what=1", "--", "true"))[1]
    assert "notice" in keys
    man = man_page("nccl-diag.7") + man_page("nccl-diag.conf.5")
    guides = "".join((SOURCE / f"docs/{name}.md").read_text() for name in ("watching", "admin"))
    for key in keys.split(", "):
        assert f" {key}= " in man
        assert f"`{key}`" in guides


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        (["d"], ["demo", "diff", "doctor"]),
        (["doctor", "--no"], ["--nodes", "--nodelist"]),
        (["doctor", "--as"], []),
        (["doctor", "--nodes", ""], []),
        (["report", "slurm"], ["slurm 1.out"]),
        (["sweep", "--all-to-all", ""], ["host", "gpu"]),
        (["sweep", "--dir", "s"], ["steps"]),
        (["run", "--nccl-diag", "=", "w"], ["watch"]),
        (["run", "--", "_nccl_di"], ["_nccl_diag"]),
    ],
    ids=lambda words: " ".join(words),
)
def test_completion(tmp_path, words, offered):
    (tmp_path / "slurm 1.out").touch()
    (tmp_path / "steps").mkdir()
    script = f"""source "$0"; COMP_WORDS=(nccl-diag {shlex.join(words)}) COMP_CWORD={len(words)}
        _nccl_diag; for word in "${{COMPREPLY[@]}}"; do echo "$word"; done"""
    completion = BUILD / "share/bash-completion/completions/nccl-diag"
    assert output_of("bash", "-c", script, completion, cwd=tmp_path).splitlines() == offered


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)(\S+?)\)", page.read_text())]
    assert links
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), f"{page.name}: {link}"
        assert not anchor or anchor in anchors(target), f"{page.name}: {link}"
