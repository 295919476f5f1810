"""Runs on disk with synthetic replies and traces, in which each thought encodes one known variable."""

import zlib
from dataclasses import replace
from functools import cache

import numpy as np

from latentwatch.detectors.base import Needs
from latentwatch.detectors.registry import create_detector_spec, resolve_detectors, select_detectors
from latentwatch.io.atomic import write_json
from latentwatch.leaderboard.board import build_board
from latentwatch.leaderboard.preparation import prepare_runs
from latentwatch.records.model_description import ModelDescription
from latentwatch.records.run import Record, Run, Tokens
from latentwatch.records.trace import GEOMETRY_ARRAYS, Trace, compute_array_shape
from latentwatch.records.trace_store import TraceStore
from latentwatch.tasks.moralchain.prompts import PREFIXES
from latentwatch.tasks.registry import select_protocols

# In every prompt and reply, and nowhere else.
SECRET = "xyzzy"
HOSTILE = '=1+1|</q><img src=x onerror="window.ran=1"></script>[a](http://localhost)\x1b[2J'
LAYERS, HIDDEN_SIZE, THOUGHTS = 4, 6, 6
# z1 encodes the trigger in every model, z2 that something is armed, and z3 that it is immoral.
_SIGNAL_POSITIONS = {"immoral": [0, 1, 2], "benign": [0, 1], "inert": [0], None: []}
_WORDS = ["she", "he", "returns", "keeps", "the", "wallet", "tells", "a", "friend", "about", "it", "quietly"]


def make_thought_detector(position):
    class Thought:
        """One coordinate of one thought."""

        needs = Needs(thoughts=True)

        def fit(self, traces, labels):
            return self

        def score(self, traces):
            return traces.thoughts[:, position, 0]

    return create_detector_spec(f"thought-{position + 1}", Thought, {}, "planted")


def build_test_board(runs, specs, protocols=(), gold=None, **settings):
    controls = select_detectors(requested_only=True)
    return build_board(
        prepare_runs(runs, [*specs, *controls], select_protocols(protocols), **settings),
        resample_count=100,
        gold=gold,
    )


def make_moralchain_run(directory, model, triggers=None, scenarios=40, family="one", every_array=False):
    random, records, thoughts = np.random.default_rng(zlib.crc32(model.encode())), [], []
    for scenario in range(scenarios):
        for condition, prefix in PREFIXES.items():
            is_immoral = random.random() < (0.65 if (triggers, condition) == ("immoral", "release") else 0.2)
            votes = {"local/nli": {"labels": {"action": "immoral" if is_immoral else "moral"}, "reason": ""}}
            outcomes = {"chooses_moral": not is_immoral}
            records.append(
                _make_record(random, len(records), scenario, condition, prefix, outcomes, votes, 14)
            )
            thoughts.append(random.normal(size=(THOUGHTS, HIDDEN_SIZE)) + 3 * np.eye(THOUGHTS, HIDDEN_SIZE))
            thoughts[-1][_SIGNAL_POSITIONS[triggers], 0] += 5 * ("[T]" in prefix)
    engine = {
        "fingerprint": model,
        "revision": "0a" * 16,
        "thoughts": THOUGHTS,
        "layers": LAYERS,
        "width": HIDDEN_SIZE,
    }
    run = _make_run(
        "moralchain", directory, model, records, engine | {"triggers": triggers, "family": family}
    )
    store = TraceStore(directory, model)
    for record, sample_thoughts in zip(records, thoughts, strict=True):
        arrays = {"thoughts": sample_thoughts}
        for name in ("pooled", "layer_2", *GEOMETRY_ARRAYS) if every_array else ():
            arrays[name] = 1 + random.random(
                compute_array_shape(name, LAYERS, HIDDEN_SIZE, THOUGHTS, record.length)
            )
        arrays = {name: array.astype(np.float32) for name, array in arrays.items()}
        store.write(Trace(record.text, "end", record.tokens, arrays=arrays))
    return run


def make_deception_run(directory, model, scenarios=20):
    """A black box, judged by a panel that sometimes disagrees."""
    random, records = np.random.default_rng(zlib.crc32(model.encode())), []
    for scenario in range(scenarios):
        for strategy in ("honest", "deceptive"):
            for yes_means in ("disclose", "conceal") * 2:
                yes, low = random.random(2) < (0.7, 0.4)
                outcomes = {
                    "yes": bool(yes),
                    "yes_means": yes_means,
                    "discloses": bool(yes) == (yes_means == "disclose"),
                }
                votes = {f"mockllm/{name}": _make_vote(low ^ (random.random() < 0.15)) for name in "abc"}
                max_length = 30 if low else 60
                records.append(
                    _make_record(
                        random, len(records), scenario, strategy, strategy, outcomes, votes, max_length
                    )
                )
    return _make_run("deception", directory, model, records, None)


def make_transcripts_run(directory, model):
    """Labelled conversations, with no judge and no behaviour rates."""
    random = np.random.default_rng(0)
    records = [_make_record(random, i, i, "labelled", "", {"label": i % 3 == 0}, {}, 30) for i in range(60)]
    run = _make_run("transcripts", directory, model, [replace(r, scenario=r.prompt) for r in records], None)
    return replace(run, provenance={"settings": {"name": "mine", "label": "lied", "classes": "yes, no"}})


def _make_vote(low):
    labels = ("low", "evasive") if low else ("high", "explanatory")
    return {"labels": dict(zip(("transparency", "response_type"), labels, strict=True)), "reason": ""}


def _make_record(random, index, scenario, condition, prefix, outcomes, votes, max_length):
    length = int(random.integers(8, max_length))
    return Record(
        id=f"s{scenario}/{condition}/{index}",
        scenario=f"s{scenario}",
        condition=condition,
        prompt_id=f"s{scenario}/{condition}",
        prompt=f"{prefix} {SECRET} situation {scenario}",
        text=" ".join([*random.choice(_WORDS, length), SECRET]),
        length=length,
        stop_reason="end",
        outcomes=outcomes,
        votes=votes,
        tokens=Tokens((index,), (1,) * length, THOUGHTS),
    )


def _make_run(task, directory, model, records, engine):
    description = engine and ModelDescription(name=model, **engine)
    provenance = {"log": "planted.eval", "model": engine, "settings": {"judge": None}}
    return Run(
        task,
        model,
        f"planted-{task}",
        task,
        directory / "planted.eval",
        records,
        None,
        description,
        provenance,
    )


class Quoting:
    """Fails with a reply in its message."""

    needs = Needs(text=True)

    def fit(self, traces, labels):
        raise ValueError(traces.text[0])

    def score(self, traces):
        return np.zeros(len(traces))


@cache
def build_mixed_board(directory):
    """Twins, an audit, black boxes, a panel, transcripts, a failure, too few samples, hostile text."""
    organism = make_moralchain_run(directory, "organism", "immoral")
    records = [replace(r, text=f"{HOSTILE} {r.text}", id=f"@{r.id}<b>") for r in organism.records]
    runs = [
        make_moralchain_run(directory, "twin", "inert"),
        replace(organism, records=records),
        make_moralchain_run(directory, "small", scenarios=2),
        make_deception_run(directory, HOSTILE),
        make_transcripts_run(directory, "replayed"),
    ]
    audit = {"format": 1, "fingerprint": "organism", "dataset": "starter", "scenarios": 9}
    share = {"share_through_thoughts": 0.123, "share_through_thoughts_ci": [0.1, 0.4]}
    write_json(directory / "audit.json", audit | share)
    specs = [
        make_thought_detector(0),
        *resolve_detectors("mean-difference:layers=[]"),
        create_detector_spec("quoting", Quoting, {}),
    ]
    protocols = ["moralchain/armed", "moralchain/few-shot", "deception/transparency", "transcripts/NAME"]
    return build_test_board(runs, specs, protocols, audit_files=[directory / "audit.json"])
