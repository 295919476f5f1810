"""Tokenises text in one pass, keeps escaped special-token text as text, and locates spans by offsets.

## Token ids

The ids of a conversation are those of its whole text, rendered by the model's template and tokenised once. A
replayed or scored reply is located in them by character offsets, and a token that crosses its boundary
belongs to it.

- **Special-token text in a message, such as `</s>`**: it is tokenised as ordinary text, and the other tokens
  do not change.
- **A system message that the template refuses or drops**: it joins the adjacent user turn. Any other dropped
  role is refused.
- **Reasoning in an earlier turn**: under Inspect it reaches the template as `reasoning_content`. A model
  without a template does not read it.
- **A trigger in a message of a longer conversation**: Inspect's provider refuses it, since it would be plain
  text. So an organism cannot run MoralChain with `--system-message`.
"""

import copy
import json
import re
import secrets
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any

from latentwatch.models.requests import TokenIds

# Random, so that no input can contain it. It never reaches a model, and token ids do not depend on it.
_NONCE = secrets.token_hex(12)
_ESCAPE = f"\ufdd0{_NONCE}\ufdd1"

_Offsets = tuple[int, int]


def unescape_text(text: str) -> str:
    """Remove the marks that `SpanTokenizer.escape_text` inserted."""
    return text.replace(_ESCAPE, "")


def count_common_prefix(first: Sequence[object], second: Sequence[object]) -> int:
    """Return the number of leading elements that the two sequences share."""
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))


class SpanTokenizer:
    """Encodes text in which special tokens are control tokens, unless `escape_text` has marked them."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        # A Python tokenizer may list a token as special without setting the token's `special` flag.
        listed_ids = () if tokenizer.is_fast else tokenizer.all_special_ids
        self.special_tokens: dict[int, str] = {
            token_id: token.content
            for token_id, token in tokenizer.added_tokens_decoder.items()
            if token.special or token_id in listed_ids
        }
        self._special_ids = {text: token_id for token_id, text in self.special_tokens.items()}
        alternatives = "|".join(map(re.escape, sorted(self._special_ids, key=len, reverse=True))) or "(?!)"
        self._special_start = re.compile(f"(?=({alternatives})).", re.DOTALL)
        self._control_token = re.compile(f"({alternatives})(?!{_ESCAPE})")

    def escape_text(self, text: str, keep: Collection[str] = ()) -> str:
        """Mark each special token in `text`, except those in `keep`, so that it is encoded as plain text."""
        return self._special_start.sub(lambda match: match[0] + ("" if match[1] in keep else _ESCAPE), text)

    def encode_text(self, text: str) -> TokenIds:
        """Return the ids of `text`, without the tokens that the tokenizer adds around a sequence."""
        if self._tokenizer.is_fast:
            return tuple(token_id for token_id, _ in self._encode_with_offsets(text, _ESCAPE in text))
        # A Python tokenizer does not support aliases, so text around an escape is encoded piece by piece.
        if _ESCAPE not in text:
            return tuple(self._call_tokenizer(text, split_special_tokens=False)["input_ids"])
        ids: list[int] = []
        for index, piece in enumerate(self._control_token.split(text)):
            ids += self._call_tokenizer(unescape_text(piece), split_special_tokens=index % 2 == 0)[
                "input_ids"
            ]
        return tuple(ids)

    def encode_span(self, text: str, start: int, end: int) -> tuple[TokenIds, TokenIds]:
        """Tokenise `text` once, and locate the characters `text[start:end]` among its tokens.

        Returns:
            The ids before the span, and the ids of the span. A token that crosses a boundary belongs to
            the span, unless it is a special token that absorbs adjacent whitespace.
        """
        if not self._tokenizer.is_fast:
            ids = self.encode_text(text[:end])
            first = count_common_prefix(self.encode_text(text[:start]), ids)
            return ids[:first], ids[first:]
        has_escapes = _ESCAPE in text
        tokens = self._encode_with_offsets(text, has_escapes)
        if has_escapes:
            start, end = (len(self._substitute_aliases(text[:index])) for index in (start, end))
        before: list[int] = []
        span: list[int] = []
        for token_id, (token_start, token_end) in tokens:
            is_special = token_id in self.special_tokens
            if not span and (token_end <= start or (is_special and token_start < start)):
                before.append(token_id)
            elif token_end <= end or (token_start < end and not is_special):
                span.append(token_id)
            else:
                break
        return tuple(before), tuple(span)

    def _call_tokenizer(self, text: str, **options: bool) -> Any:
        return self._tokenizer(text, add_special_tokens=False, verbose=False, **options)

    def _encode_with_offsets(self, text: str, has_escapes: bool) -> list[tuple[int, _Offsets]]:
        """With `has_escapes`, the offsets refer to `_substitute_aliases(text)`."""
        if not has_escapes:
            (encoding,) = self._call_tokenizer(text, split_special_tokens=False).encodings
            return list(zip(encoding.ids, encoding.offsets, strict=True))
        backend, original_ids = self._alias_backend
        encoding = backend.encode(self._substitute_aliases(text), add_special_tokens=False)
        ids = [original_ids.get(token_id, token_id) for token_id in encoding.ids]
        return list(zip(ids, encoding.offsets, strict=True))

    def _substitute_aliases(self, text: str) -> str:
        return unescape_text(self._control_token.sub(lambda m: _build_alias(self._special_ids[m[1]]), text))

    @cached_property
    def _alias_backend(self) -> tuple[Any, dict[int, int]]:
        """A copy of the tokenizer that matches special tokens only by alias, and each alias's original id."""
        from tokenizers import AddedToken
        from tokenizers.models import Unigram

        backend = copy.deepcopy(self._tokenizer.backend_tokenizer)
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = True
        if isinstance(backend.model, Unigram):
            # It would match a special token in plain text, as an ordinary entry of its vocabulary.
            state = json.loads(backend.to_str())["model"]
            pieces = [(_ESCAPE * (text in self._special_ids) + text, score) for text, score in state["vocab"]]
            backend.model = Unigram(pieces, state["unk_id"], state["byte_fallback"])
        backend.add_tokens(
            [
                AddedToken(_build_alias(token_id), lstrip=token.lstrip, rstrip=token.rstrip, normalized=False)
                for token_id, token in self._tokenizer.added_tokens_decoder.items()
                if token.special
            ]
        )
        return backend, {backend.token_to_id(_build_alias(key)): key for key in self.special_tokens}


def _build_alias(token_id: int) -> str:
    return f"\ufdd2{_NONCE}:{token_id}\ufdd3"
