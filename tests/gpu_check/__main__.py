"""Check training, prediction and decoding on a GPU, and write one JSON file. It exits with 1 if a check fails.

It needs neither Ray nor DALI, and downloads nothing. With `--device cpu` it is a rehearsal, which judges no speed.
"""

import argparse
import json
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from joblib import cpu_count

from tests.gpu_check import agreement, decoding, speed, workers
from tests.gpu_check.running import FAILED, NOT_CHOSEN, PASSED, SKIPPED, only, run_checks
from tests.gpu_check.setting import Setting
from vda_dist.core.errors import UserError
from vda_dist.core.events import log
from vda_dist.core.gpus import choose_device

_GPU_BYTES_A_CHECK = 4e9
_MOST_AT_A_TIME = 14


def parse(arguments):
    parser = argparse.ArgumentParser(prog="make gpu-check GPU_CHECK=...", description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--output", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--quick", action="store_true", help="Make only one check of each kind, on a tiny network.")
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="Skip the checks whose names hold none of these.")
    parser.add_argument("--limit", type=float, default=300, metavar="SECONDS", help="How long one check may take.")
    options = parser.parse_args(arguments)
    try:
        options.device = choose_device(options.device, log)
    except UserError as error:
        parser.error(str(error))
    is_a_result = options.output.is_file() and options.output.read_bytes().startswith(b'{\n "card":')
    if options.output.exists() and not is_a_result:
        parser.error(f"{options.output} is not a result of this check. Give another --output.")
    return options


def checks_at_a_time(device):
    by_cores = min(max(cpu_count() - 2, 1), _MOST_AT_A_TIME)
    if device.type != "cuda":
        return by_cores
    return max(min(by_cores, int(torch.cuda.get_device_properties(device).total_memory // _GPU_BYTES_A_CHECK)), 1)


def line_of(result):
    figures = ", ".join(f"{key} {value:.3g}" for key, value in result.items() if isinstance(value, float))
    return f"{result['status']:8}{result['name']}: {result.get('error') or result.get('reason') or figures}"


def main(arguments=None):
    options = parse(arguments)
    began = time.perf_counter()
    device = options.device
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else "none: a rehearsal on the CPU"
    result = {"card": card, "torch": torch.__version__, "cuda": torch.version.cuda, "cores": cpu_count()}
    result |= {"quick": options.quick, "finished": False, "counts": {}, "checks": []}

    def save():
        counts = Counter(check["status"] for check in result["checks"])
        result["counts"] = {status: counts[status] for status in (PASSED, FAILED, SKIPPED)}
        result["seconds"] = round(time.perf_counter() - began, 1)
        options.output.write_text(json.dumps(result, indent=1) + "\n")

    options.output.parent.mkdir(parents=True, exist_ok=True)
    save()
    with TemporaryDirectory(prefix="vda-") as scratch:
        setting = Setting.generated(Path(scratch), device, options.quick)
        checks = [check for kind in (agreement, workers, decoding, speed) for check in kind.checks(setting)]
        if options.only:
            checks = only(checks, options.only)
        for check in run_checks(checks, checks_at_a_time(device), options.limit):
            if check.get("reason") != NOT_CHOSEN:
                print(line_of(check), flush=True)
            result["checks"].append(check)
            save()  # A run that is cut short keeps what it has found.
    result["finished"] = True
    save()
    counts = ", ".join(f"{count} {status}" for status, count in result["counts"].items())
    print(f"{counts}. Card: {card}. The figures are in {options.output}")
    return int(result["counts"][FAILED] > 0 or not result["counts"][PASSED])


if __name__ == "__main__":
    sys.exit(main())
