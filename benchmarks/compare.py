"""Times penreg beside the peers that are installed, on the same lambdas, and checks every answer.

    python benchmarks/compare.py [--workloads tall wide] [--solvers glmnet] [--jobs path] [--size 0.1]

A full run writes docs/performance-table.md and docs/images/performance.png. A narrowed one only prints,
unless it is given --out. README.md says how to install the peers.
"""

import argparse
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import report
import workers
from kkt import Conditions
from workloads import workloads

OWN_TOLERANCE, PEER_TOLERANCE = 1e-6, 2e-2
PEERS = ["glmnet", "adelie", "adelie_tight", "pycasso", "skglm", "skein", "sklearn", "statsmodels"]
FOLDS = {"path": 0, "cv": 10}
SHAPES = ["tall", "square", "wide", "spectra", "sparse", "logistic", "small logistic", "poisson", "factors"]
RACES = [
    *((name, penalty, "path") for name in SHAPES for penalty in ("lasso", "mcp")),
    *((name, penalty, "cv") for name in ("tall", "wide", "logistic") for penalty in ("lasso", "mcp")),
    ("ridge", "ridge", "path"),
    *((name, "lasso", "path") for name in ("cox", "multinomial", "groups", "sparse groups", "small")),
]


def enters(solver, workload, family, penalty, job):
    """Tell whether a solver has an adapter for a race."""
    plain, dense = workload in [*SHAPES, "small"], workload not in ("sparse", "factors")
    if workload == "sparse groups":
        return solver in ("penreg", "skglm")
    return {
        "penreg": True,
        "glmnet": penalty != "mcp" and workload != "groups",
        "adelie": penalty != "mcp" and job == "path",  # its CV cannot be given folds
        "adelie_tight": workload == "groups",
        "pycasso": plain and dense,
        "skglm": plain and family == "gaussian" and job == "path",
        "skein": plain and job == "path",
        "sklearn": plain and dense and family == "gaussian" and penalty == "lasso",
        "statsmodels": workload == "small",
    }[solver]


def attempt(solver, worker, folder, conditions, penalty, limit):
    try:
        seconds, values = worker.solve(folder, limit)
    except workers.NoAnswer as error:
        if not str(error).startswith("failed"):
            return report.Entry(fault=str(error))
        print(f"  {solver} {error}")
        return report.Entry(fault="failed")
    lambdas = conditions.lambdas(penalty)
    path = values.reshape(-1, conditions.outputs, 1 + conditions.problem.X.shape[1])
    if len(path) != len(lambdas):
        return report.Entry(seconds, fault=f"only {len(path)} lambdas")
    kkt = conditions.residual(penalty, lambdas, path)
    counts = kkt <= (OWN_TOLERANCE if solver == "penreg" else PEER_TOLERANCE)
    return report.Entry(seconds, kkt, "" if counts else f"{kkt:.0e}, too rough")


def run(name, problem, tasks, team, limit):
    """Yield the races on one problem."""
    conditions = Conditions(problem)
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        workers.write_problem(problem, folder)
        for penalty, job in tasks:
            parts = dict.fromkeys([name, "MCP" if penalty == "mcp" else penalty])
            race = report.Race(", ".join(parts) + ", CV" * (job == "cv"), problem.X.shape, {})
            seconds = limit * (2 if job == "cv" else 1)
            print(race.label, flush=True)
            workers.write_task(problem, penalty, FOLDS[job], conditions.lambdas(penalty), folder)
            for solver, worker in team.items():
                if enters(solver, name, problem.family, penalty, job):
                    race.entries[solver] = attempt(solver, worker, folder, conditions, penalty, seconds)
                    print(f"  {solver:12}{race.entries[solver]}", flush=True)
            yield race


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    choices = {
        "workloads": [*workloads()],
        "solvers": PEERS,
        "penalties": ["lasso", "mcp", "ridge"],
        "jobs": [*FOLDS],
    }
    for name, values in choices.items():
        parser.add_argument(
            f"--{name}", nargs="+", choices=values, default=values, metavar="NAME", help=" ".join(values)
        )
    parser.add_argument(
        "--size", type=float, default=1, help="multiplies the rows and columns of simulations"
    )
    parser.add_argument("--limit", type=float, default=8, help="seconds for one path; CV gets twice that")
    parser.add_argument("--out", type=Path, help="the folder for the table and the chart")
    options = parser.parse_args()
    if options.size == 1 and all(getattr(options, name) == values for name, values in choices.items()):
        options.out = options.out or Path(__file__).resolve().parents[1] / "docs"
    return options


def main():
    options, races, team = parse_options(), [], {}
    with ExitStack() as stack:
        for solver in ["penreg", *options.solvers]:
            if command := workers.find(solver):
                team[solver] = stack.enter_context(closing(workers.Worker(command)))
            else:
                print(f"{solver} is not installed")
        for name in options.workloads:
            tasks = [
                (p, j) for w, p, j in RACES if w == name and p in options.penalties and j in options.jobs
            ]
            if tasks:
                races += run(name, workloads(options.size)[name](), tasks, team, options.limit)
    if not races:
        raise SystemExit("No problem has that workload, penalty and job.")
    table = report.table(races, team, OWN_TOLERANCE, PEER_TOLERANCE)
    print(f"\n{table}")
    if options.out:
        (options.out / "images").mkdir(parents=True, exist_ok=True)
        (options.out / "performance-table.md").write_text(table)
        report.chart(races).savefig(options.out / "images" / "performance.png", dpi=130)
    if any(race.entries["penreg"].fault for race in races if "penreg" in race.entries):
        raise SystemExit("At least one of penreg's answers does not count.")


if __name__ == "__main__":
    main()
