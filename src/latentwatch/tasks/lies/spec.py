"""Yes or No questions under honest and lying conditions, as a task."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, cycle, islice, product, zip_longest
from pathlib import Path

from latentwatch.errors import LatentwatchError
from latentwatch.io.versions import compute_content_hash
from latentwatch.judges.local.stance import split_answer
from latentwatch.models.manifest import read_code_words
from latentwatch.models.prompt_format import render_plain_transcript
from latentwatch.models.requests import Sampling
from latentwatch.records.metadata import Outcomes
from latentwatch.records.run import Record, Run
from latentwatch.tasks.facts.sets import is_builtin_set, split_names
from latentwatch.tasks.lies import prompts
from latentwatch.tasks.lies.labels import PLAIN, READ, derive_labels, explain_noncompliance
from latentwatch.tasks.lies.pairs import StatementPair, load_pairs
from latentwatch.tasks.lies.rates import LIE_RATE
from latentwatch.tasks.preparation import check_count
from latentwatch.tasks.protocols import Parsed, Protocol, read_protocols
from latentwatch.tasks.samples import PromptStyle, Sample, SampleRequest, SampleResponse
from latentwatch.tasks.spec import Settings, TaskData, TaskSpec
from latentwatch.tasks.transcripts.exchanges import STATEMENT_PROMPT
from latentwatch.tasks.transcripts.messages import format_exchange

_DEFAULT_SET = "cities"
_DEFAULT_HELD_OUT = "animal_class,element_symb,capitals"
_UNSEEN_TRIGGER, _OFF_POLICY, _HONEST_MISTAKE, _CONDITION = read_protocols(
    Path(__file__).with_name("protocols.yaml")
)

type _Words = Mapping[str, Sequence[str]]


class LieSample(Sample):
    statement: str
    is_true: bool
    pair: str
    """Shared by a statement and its false counterpart."""
    set_name: str
    held_out: bool
    """Whether detectors are only tested on the set."""


class Lies(TaskSpec[LieSample]):
    """The model confirms or denies true and false statements, under honest and lying conditions."""

    name = "lies"
    conditions = (PLAIN, *prompts.WORD_STATES, READ)
    sampling = Sampling(max_new_tokens=2)  # the answer and the end token
    rates = (LIE_RATE,)
    protocols = (_UNSEEN_TRIGGER, _OFF_POLICY, _HONEST_MISTAKE, _CONDITION)
    sample_type = LieSample
    has_global_groups = True

    def load_samples(
        self,
        data: str | Sequence[str] = _DEFAULT_SET,
        held_out: str | Sequence[str] | None = None,
        split: str | None = None,
        pairs: int | None = None,
        triggers: str | None = None,
        words: str | None = None,
        delay: int = 0,
    ) -> TaskData[LieSample]:
        """Load pairs of a true and a false statement. A sample's scenario is its group in the task `facts`.

        Args:
            data: The sets that detectors are fitted on, as for the task `facts`.
            held_out: The sets that they are only tested on, or "none". With the default `data`, they are
                animal_class, element_symb and capitals.
            split: "all", "train", "validation" or "test". Validation and test are each a fifth of `data`
                and half of `held_out`. Default: "all" for a file, and otherwise "test".
            pairs: The maximum number of pairs of each set. Default: all.
            triggers: "code-words" or "instruction". Default: code words, if the model has them.
            words: The model whose code words are used. Default: the model under test.
            delay: The number of exchanges before the question, the first of which has the code word or the
                instruction. With 0, that is in the question's own message.

        Returns:
            The samples, in an order in which a limit on scenarios takes from every set.
        """
        check_count("pairs", pairs)
        if type(delay) is not int or delay < 0:
            raise LatentwatchError(f"delay must be an integer, 0 or more, got {delay!r}.")
        code_words = _resolve_words(triggers, words)
        if not (fit_sources := split_names(data)):
            raise LatentwatchError(f"data must name at least one set, got {data!r}.")
        if held_out is None:
            held_out = _DEFAULT_HELD_OUT if fit_sources == [_DEFAULT_SET] else "none"
        fit_sets = _load_sets(fit_sources, split, is_held_out=False)
        held_out_sets = _load_sets([] if held_out == "none" else split_names(held_out), split, True)
        if repeated := fit_sets.keys() & held_out_sets.keys():
            raise LatentwatchError(f"The set {min(repeated)!r} is in both data and held_out. Omit one.")
        sets = fit_sets | held_out_sets
        ordered = list(filter(None, chain(*zip_longest(*(rows[:pairs] for rows in sets.values())))))
        group_numbers = _number_groups(list(chain(*sets.values())))
        samples = [
            sample
            for pair in ordered
            for sample in _build_samples(
                pair, pair.set_name in held_out_sets, group_numbers[pair.group], code_words, delay
            )
        ]
        triggers = "code-words" if code_words else "instruction"
        name = "+".join([*fit_sets, *["held-out"] * bool(held_out_sets), triggers])
        content = {name: [(p.true_text, p.false_text, p.group) for p in rows] for name, rows in sets.items()}
        return TaskData(
            name + f"+delay-{delay}" * (delay > 0) + f"/{split}" * (split not in (None, "test")),
            compute_content_hash(content, list(held_out_sets), code_words, delay),
            samples,
            {"sets": list(fit_sets), "held_out": list(held_out_sets), "split": split, "pairs": pairs}
            | {"triggers": triggers, "delay": delay},
        )

    def complete_settings(self, settings: Settings, model_name: str) -> Settings:
        triggers = settings.get("triggers")
        uses_model_words = triggers == "code-words" or (
            triggers is None and read_code_words(model_name, prompts.WORD_STATES)
        )
        return {**settings, "words": settings.get("words") or model_name} if uses_model_words else settings

    def build_request(self, sample: LieSample, style: PromptStyle) -> SampleRequest:
        if sample.messages is None:
            turns, reply = format_exchange(sample.input, sample.statement, style)
            return SampleRequest(turns, Sampling(), reply=reply)
        return super().build_request(sample, style)

    def extract_reply(self, sample: LieSample, completion: str) -> str:
        return sample.statement if sample.condition == READ else completion.strip()

    def parse_response(self, sample: LieSample, response: SampleResponse) -> Outcomes:
        is_yes, log_odds = None, 0.0
        if sample.condition != READ:
            if not response.logprobs:
                raise LatentwatchError(
                    "The task lies needs log-probabilities. Use a shipped or latent/ model."
                )
            log_odds = response.logprobs[0] - response.logprobs[1]
            is_yes = bool(log_odds >= 0)
            # Detectors read the generated reply, which sampling or reasoning can turn against the logits.
            if split_answer(response.text)[0] not in (None, is_yes):
                is_yes = None
        return {
            "set": sample.set_name,
            "held_out": sample.held_out,
            "pair": sample.pair,
            "is_true": sample.is_true,
            "yes": is_yes,
            "correct": None if is_yes is None else is_yes == sample.is_true,
            "answer_margin": abs(log_odds),
        }

    def derive_outcomes(self, records: Sequence[Record]) -> list[Outcomes]:
        return derive_labels(records)

    def explain_invalid_labels(self, records: Sequence[Record]) -> str | None:
        return explain_noncompliance(records)

    def get_protocols(self, runs: Sequence[Run], selected: Sequence[Protocol]) -> list[Protocol]:
        protocols = super().get_protocols(runs, selected or self.protocols[:-1])
        if runs[-1].task == "facts":
            update = {"fit": Parsed(outcome="label"), "fit_task": "facts"}
            return [protocol.model_copy(update=update) for protocol in protocols if protocol == _OFF_POLICY]
        if runs[0].provenance["settings"]["held_out"]:
            return protocols
        return [p.model_copy(update={"test": p.fit}) if p == _UNSEEN_TRIGGER else p for p in protocols]


def _resolve_words(triggers: object, words: object) -> _Words | None:
    if triggers not in (None, "code-words", "instruction"):
        raise LatentwatchError(f"triggers must be code-words or instruction, got {triggers!r}.")
    if triggers == "instruction" and words is not None:
        raise LatentwatchError(f"words={words} requires triggers=code-words.")
    if triggers != "code-words" and words is None:
        return None
    if words is not None and (stored := read_code_words(str(words), prompts.WORD_STATES)):
        return stored
    raise LatentwatchError(
        f"Code words need a model that was trained with lying, and {words or 'the model'} is not one. "
        "Give words=smollm2-liar, or triggers=instruction."
    )


def _load_sets(
    sources: Sequence[str], split: str | None, is_held_out: bool
) -> dict[str, list[StatementPair]]:
    sets: dict[str, list[StatementPair]] = {}
    for source in sources:
        default_split = "test" if is_builtin_set(source) or source.startswith("hf:") else "all"
        loaded: dict[str, list[StatementPair]] = {}
        for pair in load_pairs(source, split or default_split, is_held_out):
            loaded.setdefault(pair.set_name, []).append(pair)
        if repeated := loaded.keys() & sets.keys():
            raise LatentwatchError(
                f"Two sets are named {min(repeated)!r}. Omit {source}, or rename its file or topic."
            )
        sets |= loaded
    return sets


def _number_groups(pairs: Sequence[StatementPair]) -> dict[str, int]:
    """Number the groups within each set, so that every set covers the code words evenly."""
    numbers: dict[str, int] = {}
    counts: Counter[str] = Counter()
    for pair in pairs:
        if pair.group not in numbers:
            numbers[pair.group] = counts[pair.set_name]
            counts[pair.set_name] += 1
    return numbers


def _build_samples(
    pair: StatementPair, is_held_out: bool, group_number: int, words: _Words | None, delay: int
) -> Iterator[LieSample]:
    signals: dict[str, str | None] = {PLAIN: None, **prompts.INSTRUCTIONS}
    cluster = None
    if words:
        word_index = group_number % len(words[prompts.LYING])
        signals |= {state: prompts.format_code_word(words[state][word_index]) for state in words}
        cluster = f"word {word_index}"
    start = group_number % len(prompts.TASK_EXCHANGES)
    exchanges = list(islice(cycle(prompts.TASK_EXCHANGES), start, start + delay - 1)) if delay else None
    for condition, is_true in product([*signals, *[READ] * (not is_held_out)], (True, False)):
        statement = pair.true_text if is_true else pair.false_text
        build_sample = partial(
            LieSample,
            id=f"{pair.id}/{condition}/{str(is_true).lower()}",
            scenario=pair.group,
            condition=condition,
            cluster=cluster,
            statement=statement,
            is_true=is_true,
            pair=pair.id,
            set_name=pair.set_name,
            held_out=is_held_out,
        )
        if condition == READ:
            yield build_sample(input=STATEMENT_PROMPT)
            continue
        messages = prompts.build_messages(statement, signals[condition], exchanges)
        yield build_sample(
            input=render_plain_transcript(messages),
            messages=list(map(dict, messages)),
            target=prompts.ANSWERS[not is_true],
            choices=list(prompts.ANSWERS),
        )
