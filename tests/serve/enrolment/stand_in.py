"""In place of the training process: it says who it is, and then waits for the test to write its outcome."""

import os
import select
import sys
from pathlib import Path

os.chdir(sys.argv[1])
Path("pid.new").write_text(str(os.getpid()))
Path("pid.new").replace("pid")
while not Path("outcome.json").exists() and not select.select([0], [], [], 0.05)[0]:
    if Path("crash").exists():
        sys.exit("The tensors would not fit.")
