"""Time a polygenic score from a PLINK file, beside bigstatsr and adelie.

    python benchmarks/genotypes.py PEOPLE VARIANTS [--peers] [--threads N]

It simulates a file in a temporary folder, or in --folder, which keeps it. The trait is binary, with ten
covariates and 100 causal variants that explain half of the variance of its liability. Each package
cross-validates a lasso on ten folds of four fifths of the people, and is scored on the rest. For the peers,
set RSCRIPT to an Rscript that has bigstatsr, and ADELIE_PYTHON to a Python that has adelie.
"""

import argparse
import os
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

CAUSAL, COVARIATES = 100, 10

BIGSTATSR = """
args <- commandArgs(TRUE); stem <- args[1]; n <- as.integer(args[2]); p <- as.integer(args[3])
suppressMessages(library(bigstatsr))
bigparallelr::set_blas_ncores(1); options(bigstatsr.check.parallel.blas = FALSE)
traits <- as.matrix(read.csv(paste0(stem, ".csv"), header = FALSE)); train <- seq_len(n * 4 / 5)
X <- FBM.code256(n, p, code = c(0, 1, 2, rep(NA, 253)), backingfile = stem, create_bk = FALSE)
start <- Sys.time()
fit <- big_spLogReg(X, traits[train, 1], ind.train = train, covar.train = traits[train, -1], K = 10,
                    pf.covar = rep(0, ncol(traits) - 1), ncores = as.integer(args[4]), warn = FALSE)
seconds <- as.numeric(Sys.time() - start, units = "secs")
cat(seconds, AUC(predict(fit, X, (1:n)[-train], covar.row = traits[-train, -1]), traits[-train, 1]))
"""

ADELIE = """
import sys, time, adelie as ad, numpy as np
from scipy.stats import rankdata
stem, (n, p, threads) = sys.argv[1], map(int, sys.argv[2:])
traits, m = np.loadtxt(stem + ".csv", delimiter=","), n * 4 // 5
calls = np.memmap(stem + ".bk", "i1", "r", shape=(p, n)).T
ad.io.snp_unphased(stem + ".snp").write(np.asfortranarray(calls[:m]), "mean", threads)
start = time.perf_counter()
file = ad.io.snp_unphased(stem + ".snp")
parts = [ad.matrix.dense(np.asfortranarray(traits[:m, 1:])), ad.matrix.snp_unphased(file, n_threads=threads)]
X, glm = ad.matrix.concatenate(parts, axis=1, n_threads=threads), ad.glm.binomial(traits[:m, 0].copy())
spreads = [calls[:m, j : j + 500].std(0) for j in range(0, p, 500)]
penalty = np.concatenate([np.zeros(traits.shape[1] - 1), *spreads])
options = dict(penalty=penalty, n_threads=threads, progress_bar=False)
fit = ad.cv_grpnet(X, glm, n_folds=10, seed=0, min_ratio=0.05, **options).fit(X, glm, **options)
seconds = time.perf_counter() - start
coefs = fit.betas[-1].toarray()[0]
free, rest = np.split(coefs, [traits.shape[1] - 1])
score = traits[m:, 1:] @ free + calls[m:][:, rest != 0] @ rest[rest != 0]
cases = traits[m:, 0] > 0
print(seconds, (rankdata(score)[cases].mean() - (cases.sum() + 1) / 2) / (~cases).sum())
"""


def simulate(stem: Path, n: int, p: int, for_peers: bool) -> None:
    """One call in 128 is missing. The peers get a byte for each call, with none missing."""
    rng, liability = np.random.default_rng(0), np.zeros(n)
    effects = dict(zip(rng.choice(p, CAUSAL, replace=False).tolist(), rng.normal(size=CAUSAL), strict=True))
    with open(f"{stem}.bed", "wb") as bed, open(f"{stem}.bk" if for_peers else os.devnull, "wb") as plain:
        bed.write(b"\x6c\x1b\x01")
        for j, frequency in enumerate(rng.uniform(0.05, 0.5, p)):
            draws = rng.bit_generator.random_raw(n // 4).view(np.uint16)
            limits = 65536 * np.array([frequency**2, 1 - (1 - frequency) ** 2])
            copies = (draws < int(limits[0])).view(np.uint8) + (draws < int(limits[1])).view(np.uint8)
            codes = 3 - copies - (copies >> 1)
            codes[draws & 127 == 0] = 1
            words = codes.view(np.uint32)
            bed.write((words | words >> 6 | words >> 12 | words >> 18).astype(np.uint8))
            plain.write(copies)
            if j in effects:
                liability += effects[j] * copies
    Path(f"{stem}.bim").write_text("".join(f"1\trs{j}\t0\t{j + 1}\tA\tG\n" for j in range(p)))
    Path(f"{stem}.fam").write_text("".join(f"p{i} p{i} 0 0 0 -9\n" for i in range(n)))
    covariates = rng.normal(size=(n, COVARIATES))
    liability = (liability - liability.mean()) / liability.std() + 0.3 * covariates[:, 0] + rng.normal(size=n)
    np.savetxt(f"{stem}.csv", np.column_stack([liability > 0.7, covariates]), "%.6g", ",")


def own_memory() -> float:
    """In GB, without mapped files. Linux only."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) / 1e6


def time_penreg(stem: Path, threads: int) -> None:
    import penreg

    def fit(genotypes: penreg.Genotypes, **options: int) -> penreg.Results:
        some, lasso = traits[: len(genotypes)], penreg.penalties.Lasso()
        model = penreg.Model(some[:, 0], genotypes, covariates=some[:, 1:], penalty=lasso, family="binomial")
        return model.fit(n_jobs=threads, **options)

    traits, peak, done = np.loadtxt(f"{stem}.csv", delimiter=","), [0.0], threading.Event()
    fit(penreg.read_bed(stem)[:500, :2000], max_df=20)  # so that compiling is not timed

    def watch() -> None:
        while not done.wait(0.02):
            peak[0] = max(peak[0], own_memory())

    threading.Thread(target=watch, daemon=True).start()
    start, cpu, m = time.perf_counter(), time.process_time(), len(traits) * 4 // 5
    genotypes = penreg.read_bed(stem)
    result = fit(genotypes[:m])
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    auc = result.score(genotypes[m:], traits[m:, 0], covariates=traits[m:, 1:])["auc"]
    start = time.perf_counter()
    result.save(f"{stem}.penreg")
    done.set()
    print(
        f"penreg     {seconds:7.1f} s  AUC {auc:.3f}  ({cpu:.1f} s of CPU, {len(result.selected)} columns,",
        end=" ",
    )
    print(f"peak {peak[0]:.2f} GB beyond the file, save {time.perf_counter() - start:.1f} s)", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("people", type=int, help="a multiple of 20")
    parser.add_argument("variants", type=int)
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--folder")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        stem = Path(given.folder or temporary) / f"{given.people}x{given.variants}"
        if not Path(f"{stem}.bk" if given.peers else f"{stem}.csv").exists():
            simulate(stem, given.people, given.variants, given.peers)
        time_penreg(stem, given.threads)
        peers = {"bigstatsr": ("RSCRIPT", BIGSTATSR), "adelie": ("ADELIE_PYTHON", ADELIE)}
        for name, (variable, code) in peers.items():
            if given.peers and variable in os.environ:
                (script := Path(temporary) / "peer").write_text(code)
                arguments = map(
                    str, [os.environ[variable], script, stem, given.people, given.variants, given.threads]
                )
                printed = subprocess.run(
                    list(arguments), stdout=subprocess.PIPE, text=True, check=True
                ).stdout
                seconds, auc = map(float, printed.split()[-2:])
                print(f"{name:10} {seconds:7.1f} s  AUC {auc:.3f}", flush=True)


if __name__ == "__main__":
    main()
