"""Turns the engine's pieces into choices, in the shapes of OpenAI's two routes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from tiletune.app.schemas import generation as schemas
from tiletune.app.schemas.tools import NamedTool, ToolCall, ToolCallDelta
from tiletune.engine.generation.decode import Piece


class Choices:
    """Builds one reply's choices. Each method takes pieces of one choice, in order: all of them, or its next ones."""

    def __init__(self, body: schemas.GenerationRequest, prompts: Sequence[str] = ()) -> None:
        self._per_prompt = body.n or 1
        self._have_logprobs = body.listed_tokens is not None
        # The openai package counts the log-probabilities in a message's first chunk twice, so that one gets none.
        self._opens_empty = self._have_logprobs and isinstance(body, schemas.ChatRequest)
        self._prompts = prompts
        self._offsets: dict[int, int] = {}  # by a choice's index, the characters before its next token
        self._calls: Counter[int] = Counter()  # by a choice's index, those that it has been given
        # As at OpenAI, a call of the tool that the request names ends with `stop`.
        self._names_a_tool = isinstance(body, schemas.ChatRequest) and isinstance(body.tool_choice, NamedTool)

    def for_stream(self, pieces: Sequence[Piece]) -> Iterator[Piece]:
        """Yields the pieces that get a chunk each."""
        for piece in pieces:
            if self._opens_empty and _begins(piece):
                yield Piece(piece.prompt, text="", tokens=0, finish_reason=None, choice=piece.choice)
            if piece.text or piece.calls or piece.finish_reason or self._have_logprobs or _begins(piece):
                yield piece

    def for_completion(self, pieces: Sequence[Piece]) -> schemas.CompletionChoice:
        logprobs = self._completion_logprobs(pieces) if self._have_logprobs else None
        return schemas.CompletionChoice(**self._common(pieces[-1]), text=_text(pieces), logprobs=logprobs)

    def for_chat(self, pieces: Sequence[Piece]) -> schemas.ChatChoice:
        calls = [ToolCall.of(call) for piece in pieces for call in piece.calls]
        self._calls[self._index_of(pieces[0])] = len(calls)
        text = _text(pieces)
        message = schemas.AssistantMessage(content=text if text or not calls else None, tool_calls=calls or None)
        return schemas.ChatChoice(**self._common(pieces[-1]), message=message, logprobs=self._chat_logprobs(pieces))

    def for_chat_chunk(self, pieces: Sequence[Piece]) -> schemas.ChatChunkChoice:
        is_first = pieces[0].tokens == 0 if self._opens_empty else _begins(pieces[0])
        index, new = self._index_of(pieces[0]), [call for piece in pieces for call in piece.calls]
        calls = [ToolCallDelta.of(call, index=place) for place, call in enumerate(new, self._calls[index])]
        self._calls[index] += len(calls)
        delta = schemas.Delta(role="assistant" if is_first else None, content=_text(pieces), tool_calls=calls or None)
        return schemas.ChatChunkChoice(**self._common(pieces[-1]), delta=delta, logprobs=self._chat_logprobs(pieces))

    def _index_of(self, piece: Piece) -> int:
        return piece.prompt * self._per_prompt + piece.choice

    def _common(self, last: Piece) -> dict[str, Any]:
        has_called = last.finish_reason == "stop" and self._calls[self._index_of(last)] and not self._names_a_tool
        return {
            "index": self._index_of(last),
            "finish_reason": "tool_calls" if has_called else last.finish_reason,
            "label_probabilities": last.label_probabilities,
        }

    def _chat_logprobs(self, pieces: Sequence[Piece]) -> schemas.ChatLogprobs | None:
        if not self._have_logprobs:
            return None
        content = [
            schemas.TokenLogprob(
                **_token_fields(piece.token, piece.logprob),
                top_logprobs=[schemas.TopLogprob(**_token_fields(*top)) for top in piece.top_logprobs],
            )
            for piece in pieces
            if piece.token is not None
        ]
        return schemas.ChatLogprobs(content=content)

    def _completion_logprobs(self, pieces: Sequence[Piece]) -> schemas.CompletionLogprobs:
        index = self._index_of(pieces[0])
        offset = self._offsets.get(index, len(self._prompts[pieces[0].prompt]))
        tokens, logprobs, tops, offsets = [], [], [], []
        for piece in pieces:
            if piece.token is not None:
                tokens.append(_spelling(piece.token))
                logprobs.append(piece.logprob)
                listed = (*piece.top_logprobs, (piece.token, piece.logprob))
                tops.append({_spelling(token): logprob for token, logprob in listed})
                offsets.append(offset)
                offset += sum(not 0x80 <= byte < 0xC0 for byte in piece.token)  # the bytes that start a character
        self._offsets[index] = offset
        return schemas.CompletionLogprobs(
            tokens=tokens, token_logprobs=logprobs, top_logprobs=tops, text_offset=offsets
        )


def _begins(piece: Piece) -> bool:
    """Tells whether a piece begins its choice. A label is one piece, however many tokens it has."""
    return piece.tokens == 1 or piece.label_probabilities is not None


def _text(pieces: Sequence[Piece]) -> str:
    return "".join(piece.text for piece in pieces)


def _token_fields(token: bytes, logprob: float) -> dict[str, Any]:
    return {"token": _spelling(token), "logprob": logprob, "bytes": list(token)}


def _spelling(token: bytes) -> str:
    r"""Returns a token's text. One that holds a part of a character is spelled as OpenAI does: bytes:\xf0\x9f."""
    try:
        return token.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in token)
