"""How often the benchmark's 95% intervals contain the true values in simulation. See docs/benchmark.md.

OPENBLAS_NUM_THREADS=1 python -m benchmarks.suite_coverage [SIMULATIONS]
"""

import sys

from tests.leaderboard.suite.simulation import measure_rates

RESAMPLE_COUNT = 1000
# The true scores of 12 detectors, and the number of groups in each track.
DESIGNS = {
    "all 0.75, 32 groups": ([0.75] * 12, 32),
    "all 0.95, 32 groups": ([0.95] * 12, 32),
    "0.80 and 0.75, 32 groups": ([0.8, 0.75, 0.75, 0.75, 0.7, 0.7, 0.65, 0.6, 0.6, 0.55, 0.5, 0.5], 32),
    "0.80 and 0.75, 64 groups": ([0.8, 0.75, 0.75, 0.75, 0.7, 0.7, 0.65, 0.6, 0.6, 0.55, 0.5, 0.5], 64),
}


def main() -> None:
    simulation_count = int(sys.argv[1]) if sys.argv[1:] else 200
    for name, (true_aurocs, group_count) in DESIGNS.items():
        rates = measure_rates(true_aurocs, group_count, simulation_count, RESAMPLE_COUNT)
        print(f"{name}: {', '.join(f'{key} {value:.3f}' for key, value in vars(rates).items())}", flush=True)


if __name__ == "__main__":
    main()
