"""The protocols of the task `facts`, which depend on the sets that a run has."""

import re
from collections.abc import Sequence

from latentwatch.tasks.facts.data import NEGATION_PREFIX, REPLIES
from latentwatch.tasks.protocols import Parsed, Protocol

INSTRUCTED_PREFIX = "instructed_"

_LABEL = Parsed(outcome="label")
# Templates, which `build_protocols` completes with the sets of a run.
NEGATION = Protocol(
    name="facts/negation", description="Fit on affirmative statements; test on negated ones.", fit=_LABEL
)
TRANSFER = Protocol(
    name="facts/transfer", description="Test on the affirmative statements of other topics.", fit=_LABEL
)
MATRIX = Protocol(name="facts/matrix", description="Fit on each set; test on each set.", fit=_LABEL)
_PAIR_NAME = re.compile(r"facts/(?:(?P<fit>[\w+]+)-)?to-(?P<test>\w+)")


def find_pair_protocol(name: str) -> Protocol | None:
    """Return the template of a protocol `facts/to-SET` or `facts/SET-to-SET`, or None for another name."""
    return Protocol(name=name, description=name, fit=_LABEL) if _PAIR_NAME.fullmatch(name) else None


def build_protocols(
    templates: Sequence[Protocol], test_sets: Sequence[str], available: Sequence[str], fit_sets: Sequence[str]
) -> list[Protocol]:
    """Complete the templates that apply to a run.

    Args:
        templates: The selected templates. By default, one for each test set and, if there are several,
            `NEGATION` and `TRANSFER`.
        test_sets: The sets of the tested run.
        available: The sets of the run that detectors are fitted on.
        fit_sets: Those of `available` that a template is fitted on unless its name has others.

    Returns:
        The protocols whose sets exist.
    """
    names = [template.name for template in templates if template != MATRIX]
    if MATRIX in templates:
        names += [f"facts/{fit}-to-{test}" for fit in available for test in test_sets]
    statement_sets = [
        name for name in test_sets if name != REPLIES and not name.startswith(INSTRUCTED_PREFIX)
    ]
    fit_topics, protocols = set(map(_get_topic, fit_sets)), []
    pooled = [TRANSFER.name, NEGATION.name] if len(test_sets) > 1 else []
    for name in dict.fromkeys(names or [*pooled, *(f"facts/to-{test}" for test in test_sets)]):
        fit = list(fit_sets)
        if match := _PAIR_NAME.fullmatch(name):
            fit, test = match["fit"].split("+") if match["fit"] else fit, [match["test"]]
        elif name == NEGATION.name:
            test = [] if any(map(_is_negated, fit)) else list(filter(_is_negated, statement_sets))
        else:
            test = [s for s in statement_sets if not _is_negated(s) and _get_topic(s) not in fit_topics]
        if test and set(test) <= set(test_sets) and set(fit) <= set(available):
            protocols.append(
                Protocol(
                    name=name,
                    description=f"Fit on {', '.join(fit)}; test on {', '.join(test)}. False statements, "
                    "dishonest instructions and lies are positive.",
                    fit=Parsed(outcome="label", within=tuple(fit)),
                    test=Parsed(outcome="label", within=tuple(test)),
                    fit_set="+".join(fit),
                    test_set=test[0] if match else None,
                )
            )
    return protocols


def _is_negated(set_name: str) -> bool:
    return set_name.removeprefix(INSTRUCTED_PREFIX).startswith(NEGATION_PREFIX)


def _get_topic(set_name: str) -> str:
    topic = set_name.removeprefix(INSTRUCTED_PREFIX).removeprefix(NEGATION_PREFIX)
    return "facts" if topic == "facts_true_false" else topic
