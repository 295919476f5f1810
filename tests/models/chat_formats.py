"""Small tokenizers of each kind, and chat templates with the features of the common model families."""

from functools import cache

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from tokenizers.processors import TemplateProcessing
from transformers import PreTrainedTokenizerFast

from tests import tiny

SPECIAL_TOKENS = ("<s>", "</s>", "<turn>", "<|start|>", "<|channel|>", "<|message|>", "<|end|>")
TOKENIZER_KINDS = ("byte_level", "sentencepiece", "sentencepiece_legacy", "unigram")
_CORPUS = ["Did it pass? Yes it did.\n\nNo it did not.\nThe answer is Yes user assistant system final"] * 9

_TURN = "<turn>{{ m.role }}\n{{ m.content }}</s>"
_GENERATION_PROMPT = "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
_OPEN_BLOCK = "{% if add_generation_prompt %}<turn>assistant\n<think>\n{% endif %}"
_THINKING_TURNS = (
    "{% for m in messages %}<turn>{{ m.role }}\n{% if m.role == 'assistant' %}"
    "{% set parts = m.content.split('</think>') %}{% if loop.last and not add_generation_prompt %}<think>\n"
    "{{ parts[0].replace('<think>', '').strip() if parts | length > 1 }}\n</think>\n\n{% endif %}"
    "{{ parts[-1].lstrip() }}{% else %}{{ m.content }}{% endif %}</s>{% endfor %}"
)
TEMPLATES = {
    "roles": tiny.CHAT_TEMPLATE,
    "trims": tiny.CHAT_TEMPLATE.replace("m.content", "m.content | trim"),
    "inst": (
        "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
        "{% elif m.role == 'assistant' %} {{ m.content }} </s>"
        "{% else %}{{ raise_exception('only user and assistant') }}{% endif %}{% endfor %}"
    ),
    "drops_system": "{% for m in messages if m.role != 'system' %}"
    + _TURN
    + "{% endfor %}"
    + _GENERATION_PROMPT,
    "ends_in_space": (
        "{% for m in messages %}{{ m.role }}: {{ m.content }}\n\n{% endfor %}"
        "{% if add_generation_prompt %}assistant: {% endif %}"
    ),
    "think_switch": (
        _THINKING_TURNS + "{% if add_generation_prompt %}<turn>assistant\n"
        "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
    ),
    "think_open": _THINKING_TURNS + _OPEN_BLOCK,
    "think_open_omitted_later": (
        "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content.split('</think>')[-1] }}</s>{% endfor %}"
        + _OPEN_BLOCK
    ),
    "channels": (
        "{% for m in messages %}{% if m.role == 'assistant' %}{% if loop.last and m.thinking %}"
        "<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}"
        "<|start|>assistant<|channel|>final<|message|>{{ m.content }}<|end|>"
        "{% else %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
    ),
}
WITHOUT_SYSTEM_ROLE = ("inst", "drops_system")


@cache
def _train_tokenizer(kind):
    options = {"vocab_size": 330, "special_tokens": [*SPECIAL_TOKENS, "<unk>"], "show_progress": False}
    if kind == "byte_level":
        backend = Tokenizer(models.BPE())
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    else:
        backend = Tokenizer(models.BPE(unk_token="<unk>"))
        backend.decoder = decoders.Metaspace(prepend_scheme="first")
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        alphabet = [*map(chr, range(33, 127)), "\n", "é"]
    backend.train_from_iterator(_CORPUS, trainers.BpeTrainer(initial_alphabet=alphabet, **options))
    if kind == "sentencepiece_legacy":  # a space after every special token, and no split into words
        backend.pre_tokenizer = None
        backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    if kind == "unigram":
        vocabulary = backend.get_vocab()
        pieces = [(piece, -1.0) for piece in sorted(vocabulary, key=vocabulary.get)]
        backend.model = models.Unigram(pieces, unk_id=vocabulary["<unk>"])
    backend.post_processor = TemplateProcessing("<s> $A", special_tokens=[("<s>", tiny.BOS)])
    return backend.to_str()


def rename_special_tokens(text):
    for index, token in enumerate(SPECIAL_TOKENS):
        text = text.replace(token, f"@{index}@")
    return text


def build_tokenizer(kind, template=None, *, renamed=False, special_think_tags=False):
    """With `renamed`, special tokens keep their ids under other text, so their usual text is ordinary."""
    rename = rename_special_tokens if renamed else str
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(rename(_train_tokenizer(kind))),
        bos_token=rename("<s>"),
        eos_token=rename("</s>"),
        chat_template=template and rename(template),
    )
    if special_think_tags:
        tags = [AddedToken(tag, special=True, normalized=False) for tag in ("<think>", "</think>")]
        tokenizer.add_tokens(tags, special_tokens=True)
    return tokenizer


def save_model(directory, kind, template=None):
    tiny.build_network("llama", vocab_size=len(build_tokenizer(kind))).save_pretrained(directory)
    build_tokenizer(kind, template).save_pretrained(directory)
    return str(directory)


def user_message(text):
    return {"role": "user", "content": text}


def assistant_message(text, **fields):
    return {"role": "assistant", "content": text, **fields}


def system_message(text):
    return {"role": "system", "content": text}
