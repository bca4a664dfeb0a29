"""Times a fresh process that imports penreg and cross-validates iris, before and after Numba has compiled.

    python benchmarks/startup.py [--repeats 5] [--beside FOLDER]

FOLDER holds another version of the package, such as a checkout of a release, whose first fits are timed too.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

FIT = "import penreg; penreg.mcp({!r}, penreg.datasets.load({!r}), family={!r}).fit()"
FITS = {
    "gaussian": FIT.format("sepal_length ~ .", "iris", "gaussian"),
    "binomial": FIT.format("I(progression > 140) ~ .", "diabetes", "binomial"),
}
YARDSTICK = "import statsmodels.api"


def seconds(code, cache, folder=None):
    start = time.perf_counter()
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    subprocess.run([sys.executable, "-c", code], env=environment, cwd=folder, check=True)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=5, help="runs with a full cache; the best counts")
    parser.add_argument("--beside", metavar="FOLDER")
    options = parser.parse_args()
    for family, code in FITS.items():
        with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as other:
            first = seconds(code, cache)
            ratio = (
                f", {first / seconds(code, other, options.beside):.2f} of the other" if options.beside else ""
            )
            print(f"The first {family} fit ever, which compiles: {first:.1f} s{ratio}")
            pairs = [(seconds(code, cache), seconds(YARDSTICK, cache)) for _ in range(options.repeats)]
        later, yardstick = map(min, zip(*pairs, strict=True))
        print(f"A later start with that fit: {later:.2f} s, {later / yardstick:.2f} of `{YARDSTICK}`")


if __name__ == "__main__":
    main()
