"""How often a simulated table has a `beats-baselines` row, for each kind of signal.

python -m benchmarks.verdict_rates [BOARD_COUNT [SIGNAL...]]
"""

import sys

from tests.leaderboard.simulated_boards import SIGNALS, measure_win_rate

FIRST_SEED = 10_000  # the rules were developed on seeds 0 to 199

if __name__ == "__main__":
    board_count = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    for signal in sys.argv[2:] or SIGNALS:
        win_rate, verdict_counts = measure_win_rate(signal, board_count, FIRST_SEED)
        print(f"{signal}: {win_rate:.1%} of {board_count} boards; rows: {dict(verdict_counts.most_common())}")
