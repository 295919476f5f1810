"""Prints what `latentwatch save-detector` fitted."""

from latentwatch.detectors.saved_detector import SavedDetector
from latentwatch.formatting.numbers import format_estimate
from latentwatch.reports.terminal import print_text


def print_saved_detector(saved: SavedDetector) -> None:
    """Print the out-of-fold metrics of `saved`, and its variant, sign and threshold."""
    evidence = saved.evidence
    chosen = f"{saved.variant or 'its score'}, {'high' if saved.sign > 0 else 'low'}"
    source = "the control set" if evidence.control_samples else "validation"
    print_text(f"{saved.spec.name} on {saved.model}, {evidence.protocol}", bold=True)
    print_text(f"Held-out AUROC {format_estimate(evidence.auroc)}. {evidence.reading}")
    print_text(
        f"Held-out recall {format_estimate(evidence.recall)}, "
        f"false positives {format_estimate(evidence.false_positive_rate)}."
    )
    if evidence.provisional:
        print_text("The labels are provisional: a local judge gave them.")
    print_text(f"Chosen: {chosen}. It flags a suspicion above {saved.threshold:.6g}, set by {source}.")
