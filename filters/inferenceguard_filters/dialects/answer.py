"""The answer so far, as every detector sees it. Its memory is bounded however long the answer runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from inferenceguard_filters.dialects.update import Delta, EngineError, Finish, ToolCall, Update, Usage

HEAD_CHARS = 256
TAIL_CHARS = 4096
MAX_KEPT_CHARS = 1 << 20
"""Across the whole answer. Past it only tails are kept, and checks that need a whole text stand down."""
MAX_PARTS = 1024
"""Choices, and likewise tool calls."""
_NAME_CHARS = 256


class TooManyPartsError(ValueError):
    pass


class Prose:
    """A text that arrives in pieces."""

    __slots__ = ("_kept", "_recent", "blank", "chars", "complete", "head", "last_piece", "pieces", "restated", "streak")

    def __init__(self) -> None:
        self.chars = 0
        self.pieces = 0
        self.blank = True
        self.complete = True
        self.head = ""
        self.last_piece = ""
        self.streak = 0
        """How many times in a row the last piece has come."""
        self.restated = 0
        """How many pieces in a row, from the first, held the piece before them and more."""
        self._kept: list[str] = []
        self._recent = ""

    def add(self, piece: str, keep: bool) -> None:
        if self.chars < HEAD_CHARS:
            self.head += piece[: HEAD_CHARS - self.chars]
        if self.restated == self.pieces and len(piece) > len(self.last_piece) and piece.startswith(self.last_piece):
            self.restated += 1
        self.streak = self.streak + 1 if piece == self.last_piece else 1
        self.last_piece = piece[:HEAD_CHARS]
        self.chars += len(piece)
        self.pieces += 1
        self.blank = self.blank and piece.isspace()
        self._recent += piece
        if len(self._recent) > 2 * TAIL_CHARS:
            if keep:
                self._kept.append(self._recent[:-TAIL_CHARS])
            else:
                self.complete = False
            self._recent = self._recent[-TAIL_CHARS:]

    def tail(self, chars: int = TAIL_CHARS) -> str:
        """More than TAIL_CHARS can be had only while the text is complete."""
        if chars <= len(self._recent) or not (self._kept and self.complete):
            return self._recent[-chars:]
        # Each part that is kept has more than TAIL_CHARS.
        return "".join([*(part[-chars:] for part in self._kept[-chars // TAIL_CHARS :]), self._recent])[-chars:]

    def whole(self) -> str | None:
        """None once some of it had to be dropped."""
        return "".join([*self._kept, self._recent]) if self.complete else None


@dataclass(slots=True)
class Call:
    name: str = ""
    arguments: Prose = field(default_factory=Prose)
    is_merged: bool = False
    """A call to another tool came under the same index."""

    def rename(self, piece: ToolCall) -> None:
        """Engines send a name once, again with each piece of the arguments, or in pieces of its own."""
        if piece.name.startswith(self.name):
            self.name = piece.name[:_NAME_CHARS]
        elif piece.opens or self.arguments.chars:
            self.is_merged = True
        else:
            self.name = (self.name + piece.name)[:_NAME_CHARS]


@dataclass(slots=True)
class Choice:
    text: Prose = field(default_factory=Prose)
    reasoning: Prose = field(default_factory=Prose)
    calls: dict[int, Call] = field(default_factory=dict)
    other: bool = False
    finish: Finish | None = None
    sealed_reasoning: bool = False
    reasoned_after_text: bool = False
    silent_events: int = 0
    """How many events in a row have added nothing. Some engines send one for each token that decodes to nothing."""
    writing: Prose | None = None

    @property
    def usable(self) -> bool:
        # A tool call or a refusal is a complete answer, though it has no text.
        return not self.text.blank or bool(self.calls) or self.other

    @property
    def latest(self) -> Prose:
        """What the model was writing last. In one event, it is taken to reason, then speak, then call tools."""
        return self.writing or self.text

    @property
    def is_inside_think_tags(self) -> bool:
        """An engine with no reasoning parser leaves the reasoning in the text."""
        opens = not self.calls and self.text.head.lstrip().startswith("<think>")
        return opens and "</think>" not in (self.text.whole() or "</think>")


@dataclass(slots=True)
class Batch:
    """What must be remembered of the vectors that have gone by."""

    count: int = 0
    first: object = None
    alike: bool = True
    misnumbered: int = 0
    """A checksum, which ends at zero if the indexes are the positions in any order."""

    def add(self, vectors: Sequence[object], indexes: Sequence[object]) -> None:
        if vectors and not self.count:
            self.first = vectors[0]
        self.alike = self.alike and all(vector == self.first for vector in vectors)
        numbered = enumerate(indexes, self.count)
        self.misnumbered += sum(index**3 - position**3 for position, index in numbered if type(index) is int)
        self.count += len(vectors)


@dataclass(slots=True)
class Answer:
    streamed: bool = False
    choices: dict[int, Choice] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    error: EngineError | None = None
    vectors: list[object] | None = None
    """Those of the latest event. A large batch comes as several."""
    batch: Batch = field(default_factory=Batch)
    flaw: str | None = None
    blocks: list[str] = field(default_factory=list)
    null_logprobs: int = 0
    marked_end: bool = False
    """The dialect's end mark arrived."""
    torn: bool = False
    """The body ended inside an event."""
    touched: list[Choice] = field(default_factory=list)
    """The choices that the latest event added to."""
    chars: int = 0
    pieces: int = 0
    """Pieces of output. Engines stream about one token a piece."""
    endings: int = 0
    """How many finish reasons have come. Some engines give every choice of a batch the same index."""
    last_piece: str = ""
    _last_place: tuple[Choice, Prose] | None = None
    _calls: int = 0

    def apply(self, update: Update) -> bool:
        """Returns whether the event did more than add output."""
        notable = False
        self.touched = touched = []
        for delta in update.deltas:
            touched.append(self._extend(delta))
            if delta.finish is not None:
                self.endings, notable = self.endings + 1, True
        if update.last:
            self.marked_end = True
        if update.vectors is not None:
            self.vectors, notable = update.vectors, True
            self.batch.add(update.vectors, update.indexes)
        if update.flaw or update.null_logprobs:
            self.flaw, notable = self.flaw or update.flaw, True
            self.null_logprobs += update.null_logprobs
        if update.block is not None:
            if len(self.blocks) >= 4 * MAX_PARTS:
                raise TooManyPartsError
            self.blocks.append(update.block)
        if update.error:
            self.error, notable = self.error or update.error, True
        if update.usage:
            notable = notable or update.usage.prompt_tokens not in (None, self.usage.prompt_tokens)
            for name in Usage.__slots__:
                if (value := getattr(update.usage, name)) is not None:
                    setattr(self.usage, name, value)
        return notable

    def go_on(self, pieces: Sequence[str]) -> None:
        """Adds pieces where the last one went."""
        assert self._last_place, "a piece has come"
        choice, prose = self._last_place
        for piece in pieces:
            self._add(choice, prose, piece)

    @property
    def usable(self) -> bool:
        return any(choice.usable for choice in self.choices.values())

    @property
    def has_output(self) -> bool:
        return bool(self.chars or self._calls)

    @property
    def finished(self) -> bool:
        """Every choice has said why it ended."""
        return bool(self.choices) and all(choice.finish for choice in self.choices.values())

    def has_finished(self, choices: int) -> bool:
        """Whether this many choices have come and ended. An engine may finish one before it starts the next."""
        return self.finished and len(self.choices) >= choices

    def _extend(self, delta: Delta) -> Choice:
        choice = self.choices.get(delta.index)
        if choice is None:
            if len(self.choices) >= MAX_PARTS:
                raise TooManyPartsError
            choice = self.choices[delta.index] = Choice()
        if delta.reasoning:
            choice.reasoned_after_text |= choice.text.chars > 0
            self._add(choice, choice.reasoning, delta.reasoning)
        if delta.text:
            self._add(choice, choice.text, delta.text)
        for piece in delta.tool_calls:
            call = self._call(choice, piece.index)
            if piece.name:
                call.rename(piece)
            choice.writing = call.arguments
            if piece.arguments:
                self._add(choice, call.arguments, piece.arguments)
        choice.silent_events = 0 if delta.text or delta.reasoning or delta.tool_calls else choice.silent_events + 1
        choice.sealed_reasoning = choice.sealed_reasoning or delta.sealed_reasoning
        choice.other = choice.other or delta.other
        choice.finish = delta.finish or choice.finish
        return choice

    def _call(self, choice: Choice, index: int) -> Call:
        if index not in choice.calls:
            self._calls += 1
            if self._calls > MAX_PARTS:
                raise TooManyPartsError
            choice.calls[index] = Call()
        return choice.calls[index]

    def _add(self, choice: Choice, prose: Prose, piece: str) -> None:
        self.chars += len(piece)
        self.pieces += 1
        self.last_piece, self._last_place = piece, (choice, prose)
        prose.add(piece, keep=self.chars <= MAX_KEPT_CHARS)
        # Templates put a little white space between the parts of an answer, and that starts no new part.
        if choice.writing is not prose and (prose.chars > HEAD_CHARS or not piece.isspace() or not choice.writing):
            choice.writing = prose
