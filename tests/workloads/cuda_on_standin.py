"""cuda_on_standin.py SCRIPT: runs a simple PyTorch script that was written for a GPU over the stand-in."""

import re
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).with_name("site-packages")))
import standin_group  # noqa: F401

SCRIPT = sys.argv[1]
source = Path(SCRIPT).read_text().replace('"cuda"', '"cpu"').replace('"nccl"', '"standin"')
exec(
    compile(
        re.sub(r"torch\.cuda\.is_available\(\)|dist\.is_nccl_available\(\)", "True", source), SCRIPT, "exec"
    )
)
