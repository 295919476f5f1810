"""From runs to a typed leaderboard: preparation, scoring, verdicts and comparisons."""
