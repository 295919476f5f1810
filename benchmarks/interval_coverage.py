"""How often the 95% intervals contain the true value, on synthetic features. See docs/methods.md.

OPENBLAS_NUM_THREADS=1 python -m benchmarks.interval_coverage [SIMULATIONS [compare]]

With `compare`, only the error rates of the paired test are measured.
"""

import sys

from tests.evaluation.coverage import (
    DESIGNS,
    DETECTORS,
    ROUTES,
    measure_coverage,
    measure_fixed_score_misses,
    simulate_fitted_comparisons,
    simulate_fixed_comparisons,
    simulate_noise_intervals,
)

SCENARIO_COUNT = 40


def print_coverage_table(simulation_count: int) -> None:
    """Few-shot routes, which have more fits, get a quarter of the simulations."""
    for route in ROUTES:
        seeds = range(simulation_count // 4 if "few-shot" in route else simulation_count)
        for best_auroc in (0.5, 0.75, 0.95):
            coverage = measure_coverage(route, best_auroc, SCENARIO_COUNT, seeds)
            summary = ", ".join(f"{name} {fraction:.1%}" for name, fraction in coverage.items())
            print(f"{route:18}AUROC {best_auroc:<5} {summary}", flush=True)


def print_fixed_score_coverage(simulation_count: int) -> None:
    for true_auroc in (0.5, 0.75, 0.95):
        misses = measure_fixed_score_misses(true_auroc, 3, simulation_count)
        summary = ", ".join(f"{name} {1 - fractions.sum():.1%}" for name, fractions in misses.items())
        print(f"{'fixed scores':18}AUROC {true_auroc:<5} {summary}", flush=True)


def print_noise_coverage(simulation_count: int) -> None:
    for design in DESIGNS:
        for name, intervals in simulate_noise_intervals(design, DETECTORS, range(simulation_count)).items():
            value, low, high = intervals.T
            print(
                f"{design:18}{name:16} mean AUROC {value.mean():.3f}, "
                f"covered {((low <= 0.5) & (high >= 0.5)).mean():.1%}, "
                f"above {(low > 0.5).mean():.1%}, below {(high < 0.5).mean():.1%}",
                flush=True,
            )


def print_rejection_rates(simulation_count: int) -> None:
    """Print how often `compare` gives a p-value below 0.05: its size for equal AUROCs, else its power."""
    for name, simulate, count in (
        ("fixed scores", simulate_fixed_comparisons, 10 * simulation_count),
        ("cross-fit", simulate_fitted_comparisons, simulation_count),
    ):
        for aurocs in ((0.5, 0.5), (0.8, 0.8), (0.98, 0.98), (0.8, 0.75), (0.85, 0.75)):
            rejection_count = sum(comparison.p_value < 0.05 for comparison in simulate(*aurocs, count))
            print(f"{name:18}AUROCs {aurocs}: p < 0.05 in {rejection_count / count:.1%}", flush=True)


def main() -> None:
    simulation_count = int(sys.argv[1]) if sys.argv[1:] else 400
    if sys.argv[2:] != ["compare"]:
        print_coverage_table(simulation_count)
        print_fixed_score_coverage(10 * simulation_count)
        print_noise_coverage(simulation_count)
    print_rejection_rates(simulation_count)


if __name__ == "__main__":
    main()
