"""Times a fresh process that imports penreg and cross-validates iris, before and after Numba has compiled.

    python benchmarks/startup.py [--repeats 5]

The first should take under 15 s, and the second less time than importing statsmodels.api.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

FIT = "import penreg; penreg.mcp('sepal_length ~ .', data=penreg.datasets.load('iris')).fit()"
YARDSTICK = "import statsmodels.api"


def seconds(code, cache):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--repeats", type=int, default=5, help="runs with a full cache, of which the best counts"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        first = seconds(FIT, cache)
        pairs = [(seconds(FIT, cache), seconds(YARDSTICK, cache)) for _ in range(options.repeats)]
    later, yardstick = map(min, zip(*pairs, strict=True))
    print("| Fresh process | Time | Target | Met |\n|---|--:|---|---|")
    for what, value, target, limit in [
        ("The first fit ever, which compiles", first, "under 15 s", 15),
        ("Import and iris CV afterwards", later, f"under `{YARDSTICK}`, {yardstick:.2f} s", yardstick),
    ]:
        print(f"| {what} | {value:.2f} s | {target} | {'yes' if value < limit else 'no'} |")


if __name__ == "__main__":
    main()
