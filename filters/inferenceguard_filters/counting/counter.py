"""Counts prompts by an engine's rules. Only counting processes and commands use it: a template can run away."""

import jinja2
import orjson

from inferenceguard_filters.contract.jsontext import as_objects
from inferenceguard_filters.counting import proof, runs
from inferenceguard_filters.counting.bounds import Proof, Shape
from inferenceguard_filters.counting.encoder import Encoder, Expect
from inferenceguard_filters.counting.renderer import Renderer
from inferenceguard_filters.counting.vocabulary import LoadError, Source, Vocabulary
from inferenceguard_filters.dialects.request import UNBOUNDED, Chat, Count, Prompt, Text, TokenIds
from inferenceguard_filters.engines.conversation import kept_texts, media_in

_LARGE_CHARS = 1 << 20
_CHUNK_CHARS = 1 << 17
_MAX_WINDOW = 2 << 20
"""Counting stops at twice this when the window is not known."""
_SEAM_TOKENS = 4
"""What a text may lose by merging with the text around it."""
_RUN_SEAM_TOKENS = 8
"""The most by which a cut inside a run is taken to change its count."""
_TEMPLATE_ALLOWANCE = 512
_MEDIA_ALLOWANCE = 16_384


class _TooLongError(Exception):
    def __init__(self, at_least: int) -> None:
        self.at_least = at_least


class Counter:
    def __init__(self, vocabulary: Vocabulary, source: Source, expect: Expect = lambda _: None) -> None:
        self._vocabulary, self._profile = vocabulary, source.profile
        self._expect = expect
        self.expansion = vocabulary.expansion
        try:
            self.renderer = Renderer(vocabulary, source.chat_template, source.profile, source.model_type)
        except jinja2.TemplateSyntaxError as error:
            where = f"line {error.lineno}: {(error.message or '').rstrip('.')}"
            raise LoadError(f"the chat template does not parse ({where}), so fix or set model.chatTemplate") from None
        used = "".join([*(one.text for one in self.renderer.templates.values()), *vocabulary.special_tokens.values()])
        self._encoder = Encoder(vocabulary, [token for token in vocabulary.boundaries if token in used], expect)

    def count(self, prompt: Prompt, window: int | None = None) -> Count:
        """A prompt far above `window` is counted only until that is certain."""
        if isinstance(prompt, TokenIds):
            return Count.of(prompt.count)
        enough = 2 * (window or _MAX_WINDOW)
        try:
            return self._text(prompt, enough) if isinstance(prompt, Text) else self._chat(prompt, enough)
        except _TooLongError as stop:
            return Count(stop.at_least, UNBOUNDED, doubt="it is far too long to count to the end")
        except UnicodeError:
            return Count(0, UNBOUNDED, doubt="it holds half a surrogate pair")

    def prove(self, shape: Shape) -> Proof | None:
        return proof.prove(shape, self.renderer, self.expansion, self._encoder)

    def _text(self, prompt: Text, enough: int) -> Count:
        count = self._tokens(prompt.text, enough)
        if not prompt.complete:
            return Count(max(count.low - _SEAM_TOKENS, 0), count.high + _MEDIA_ALLOWANCE, doubt="the engine adds to it")
        added = prompt.add_special_tokens and self._profile.adds_special_tokens
        return _sum(count, Count.of(added * self._vocabulary.added))

    def _chat(self, chat: Chat, enough: int) -> Count:
        try:
            template, conversation = self.renderer.prepare(chat)
            text = self.renderer.render(template, conversation)
        except MemoryError:
            raise
        except Exception:
            return self._estimate(chat, None, enough, self.renderer.doubt or "the template refuses it")
        if conversation.doubt:
            return self._estimate(chat, text, enough, conversation.doubt)
        prefill = conversation.prefill
        if not self._vocabulary.adds_bos:
            prefill = prefill.removeprefix(self._vocabulary.special_tokens.get("bos_token", ""))
        added = conversation.add_special_tokens * self._vocabulary.added
        return _sum(self._tokens(text, enough), self._tokens(prefill, enough), Count.of(added))

    def _estimate(self, chat: Chat, rendered: str | None, enough: int, doubt: str) -> Count:
        low = 0
        for text in kept_texts(chat.body, rendered):
            low += max(self._tokens(text, enough).low - _SEAM_TOKENS, 0)
            if low > 2 * enough:
                raise _TooLongError(low)
        whole = low if rendered is None else self._guess(rendered, enough)
        # Engines may print tools and calls that the template leaves out.
        calls = [message.get("tool_calls") for message in as_objects(chat.body["messages"])]
        unseen = _json_bytes([chat.body.get("tools"), calls]) // 2 + _MEDIA_ALLOWANCE * len(media_in(chat.body))
        high = max(low, whole) * 9 // 8 + _TEMPLATE_ALLOWANCE + unseen
        return Count(min(low, whole), high if chat.complete else UNBOUNDED, guess=whole, doubt=doubt)

    def _guess(self, text: str, enough: int) -> int:
        try:
            count = self._tokens(text, enough)
            return count.guess or count.low
        except _TooLongError as stop:
            return 2 * stop.at_least

    def _tokens(self, text: str, enough: int) -> Count:
        seen = margin = start = 0
        for cut in runs.cuts_in(text):
            if not margin:
                self._expect(runs.SECONDS_PER_CHAR * min(len(text) - cut, 2 * enough))
            seen, margin, start = seen + self._uncut(text[start:cut], enough), margin + _RUN_SEAM_TOKENS, cut
            if seen - margin > enough:
                raise _TooLongError(seen - margin)
        seen += self._uncut(text[start:], enough)
        if not margin:
            return Count.of(seen)
        return Count(max(seen - margin, 0), seen + margin, guess=seen, doubt="it holds a very long unbroken run")

    def _uncut(self, text: str, enough: int) -> int:
        # Text of a usual density reaches `enough` well within this length. Shorter text is cheap to count whole.
        if len(text) > max(_LARGE_CHARS, 4 * enough):
            seen = 0
            for start in range(0, len(text), _CHUNK_CHARS):
                seen += self._encoder.count(text[start : start + _CHUNK_CHARS])
                if seen > enough + 2:
                    raise _TooLongError(seen // 2)  # Cutting anywhere adds a few tokens, never as many again.
        return self._encoder.count(text)


def _sum(*counts: Count) -> Count:
    low, high = sum(count.low for count in counts), sum(count.high for count in counts)
    if doubt := next((count.doubt for count in counts if not count.exact), ""):
        return Count(low, high, guess=sum(count.guess or count.low for count in counts), doubt=doubt)
    return Count.of(low)


def _json_bytes(value: object) -> int:
    try:
        return len(orjson.dumps(value))
    except TypeError:
        return _MEDIA_ALLOWANCE
