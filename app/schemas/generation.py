"""The bodies of the models, completions and chat routes, in OpenAI's shapes."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, StrictBool, model_validator

from tiletune.app.answering.orders import CONTINUATION_TOKENS, Template
from tiletune.app.schemas.client_fields import own_message_fields, own_request_fields
from tiletune.app.schemas.tools import MAX_TOOLS, Tool, ToolCall, ToolCallDelta, ToolChoice
from tiletune.engine.errors import SettingError
from tiletune.engine.record import Record
from tiletune.engine.text.task import TaskName

MAX_CHOICES = 2048  # of one request: its prompts times `n`

FinishReason = Literal["stop", "length", "tool_calls"]
TokenCount = Annotated[int, Field(ge=1, le=1_000_000)]
StopText = Annotated[str, Field(min_length=1, max_length=1000)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
TopCount = Annotated[int, Field(ge=0, le=20)]


class Model(Record):
    """A model is a base model, the result of a job, one of a job's checkpoints, or an alias of one of those."""

    id: str = Field(description="Give this as `model`, to generate or to train further.")
    object: Literal["model"] = "model"
    created: int = Field(description="This time is in Unix seconds, and is 0 for a base model.")
    owned_by: str
    kind: Literal["base", "fine_tuned", "checkpoint", "alias"]
    alias_of: str | None = Field(default=None, description="An alias names this model, and has its other fields.")
    description: str | None = Field(default=None, description="This says which tasks a base model suits.")
    encoder: bool = Field(
        default=False,
        description="An encoder cannot write. Any gives embeddings and searches passages. Other answers need a task.",
    )
    downloaded: bool = Field(default=True, description="If false, the first use downloads the model.")
    parent: str | None = Field(default=None, description="This names the model that this one was trained from.")
    job_id: str | None = None
    template: Template | None = Field(
        default=None, description="A tuned model was trained with this template. It is null if its task has none."
    )
    task: TaskName | None = Field(default=None, description="A tuned model gives this kind of answer.")
    prompt_template: str | None = Field(default=None, description="This builds the model's prompt from columns.")
    input_columns: list[str] = Field(
        default=[],
        description="A prompt is built from these columns, which the generation routes take as a JSON object in the "
        "text. It is empty if the prompt is a plain text.",
    )
    system: str | None = Field(default=None, description="A conversation that has no system message gets this one.")
    tools: list[dict[str, Any]] = Field(default=[], description="Most of its training rows offered these tools.")


class StreamOptions(Record):
    """These options apply to a reply that is streamed."""

    include_usage: bool = Field(default=False, description="If true, a last chunk has `usage` and no choices.")
    include_obfuscation: bool | None = Field(default=None, description="This is ignored: chunks are never padded.")


class JsonSchema(Record):
    """This holds the schema that a reply must keep to. It is kept to whether or not `strict` is set."""

    name: str | None = None
    description: str | None = None
    content: dict[str, Any] = Field(default={"type": "object"}, alias="schema")
    strict: bool | None = None


class ResponseFormat(Record):
    """A reply is free text, any JSON object, or JSON that keeps to a schema."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    @model_validator(mode="after")
    def _check_schema_is_given(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError('the type json_schema, and no other, takes "json_schema": {"schema": {...}}')
        return self


class TemplateVariables(Record):
    """These are variables for the chat template. Another one is refused if the model's template has it."""

    model_config = ConfigDict(extra="allow")

    enable_thinking: bool | None = Field(
        default=None, description="False is `reasoning_effort: none`. True holds unless the model was tuned without."
    )


class GenerationRequest(Record):
    """These fields are common to completions and chat."""

    model: str = Field(min_length=1, max_length=500, examples=["gpt2"])
    max_tokens: TokenCount | None = Field(
        default=None,
        description="With null or -1, a reply runs to its end token, and a plain text is continued by "
        f"{CONTINUATION_TOKENS} tokens. The model's context ends either.",
    )
    temperature: float | None = Field(
        default=None, ge=0, le=2, description="0 is greedy. Null means 1, but 0 for a model of JSON or tools."
    )
    top_p: float | None = Field(default=None, ge=0, le=1, description="Null means 1.")
    top_k: int | None = Field(default=None, ge=-1, le=1_000_000, description="Null, 0 and -1 keep all tokens.")
    min_p: float | None = Field(
        default=None, ge=0, le=1, description="A token needs this share of the likeliest one's probability."
    )
    frequency_penalty: Penalty | None = Field(
        default=None, description="A token's logit loses this for each time that the text has the token."
    )
    presence_penalty: Penalty | None = Field(
        default=None, description="A token's logit loses this if the text has the token."
    )
    repetition_penalty: float | None = Field(
        default=None, ge=0.01, le=10, description="Above 1, tokens of the prompt and the text become less likely."
    )
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] | None = Field(
        default=None, max_length=1024, description="This maps token ids to what is added to their logits."
    )
    seed: int | None = Field(
        default=None, ge=-(2**63), lt=2**63, description="The same seed gives the same text. -1 is none."
    )
    stop: StopText | Annotated[list[StopText], Field(max_length=16)] | None = None
    n: int | None = Field(default=None, ge=1, le=128, description="Each prompt gets this many choices. Null means 1.")
    logprobs: TopCount | StrictBool | None = Field(
        default=None, description="True gives each token's log-probability. A number also sets `top_logprobs`."
    )
    top_logprobs: TopCount | None = Field(
        default=None, description="This many of the likeliest tokens are listed at each place. It implies `logprobs`."
    )
    response_format: ResponseFormat | None = None
    reasoning_effort: Literal["none"] | None = Field(
        default=None, description="`none` has a model that can think, such as Qwen3, reply without thinking."
    )
    chat_template_kwargs: TemplateVariables | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    user: str | None = Field(default=None, description="This is a label of the client's own. It is not stored.")

    @model_validator(mode="before")
    @classmethod
    def _drop_what_demands_nothing(cls, body: Any) -> Any:
        return own_request_fields(body, takes_tools="tools" in cls.model_fields) if isinstance(body, dict) else body

    @property
    def thinking(self) -> bool | None:
        """Returns whether the model is asked to think, or None if that is left to it."""
        variables = self.chat_template_kwargs or TemplateVariables()
        return False if self.reasoning_effort == "none" else variables.enable_thinking

    @property
    def listed_tokens(self) -> int | None:
        """Returns how many of the likeliest tokens to list at each place, or None if no log-probability is wanted."""
        if self.top_logprobs or self.logprobs is None:
            return self.top_logprobs or None
        return 0 if self.logprobs is True else self.logprobs


class CompletionRequest(GenerationRequest):
    """This request asks a model to continue or to answer a prompt, or each of a list of prompts."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"model": "gpt2", "prompt": "Dear team,"}]})

    prompt: str | Annotated[list[str], Field(min_length=1)]
    template: Template | None = Field(
        default=None,
        description="`chat` makes the prompt a user's message, and `raw` continues it as typed. "
        "Null is `chat` for a model that was tuned with the chat template, and otherwise `raw`.",
    )

    @property
    def prompts(self) -> list[str]:
        return [self.prompt] if isinstance(self.prompt, str) else self.prompt

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        if (choices := len(self.prompts) * (self.n or 1)) > MAX_CHOICES:
            message = f"The prompts times `n` make {choices:,} choices, and the limit is {MAX_CHOICES:,}. Send fewer."
            raise SettingError(message, param="prompt", code="too_many_choices")
        return self


class TextPart(Record):
    """A text part is one piece of a message. The pieces are joined with nothing between them."""

    model_config = ConfigDict(extra="ignore")  # clients add their own marks, such as an id

    type: Literal["text"]
    text: str


class ChatMessage(Record):
    """A message is one turn of a conversation. The role `developer` is read as `system`."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[TextPart]
    tool_calls: list[ToolCall] = Field(default=[], description="Only the assistant's message has these.")
    tool_call_id: str | None = Field(default=None, description="A `tool` message is the result of this call.")

    @model_validator(mode="before")
    @classmethod
    def _drop_what_demands_nothing(cls, body: Any) -> Any:
        return own_message_fields(body) if isinstance(body, dict) else body

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "".join(part.text for part in self.content)


class ChatRequest(GenerationRequest):
    """This request asks a model for the assistant's next message."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"model": "gpt2", "messages": [{"role": "user", "content": "Who are you?"}]}]}
    )

    messages: list[ChatMessage] = Field(min_length=1)
    max_completion_tokens: TokenCount | None = Field(default=None, description="This replaces `max_tokens` if set.")
    tools: list[Tool] = Field(
        default=[],
        max_length=MAX_TOOLS,
        description="A model that has not learnt to call tools is not shown these, unless a call is required.",
    )
    tool_choice: ToolChoice = "auto"
    parallel_tool_calls: bool = Field(default=True, description="If false, a reply has at most one call.")


class Usage(Record):
    """The usage counts the tokens of each prompt once, and those of every choice."""

    prompt_tokens: int
    completion_tokens: int
    total_tokens: int

    @classmethod
    def of(cls, prompt_tokens: int, tokens: int) -> Self:
        return cls(prompt_tokens=prompt_tokens, completion_tokens=tokens, total_tokens=prompt_tokens + tokens)


class Reply(Record):
    """These fields are common to all generated replies and their chunks."""

    id: str
    created: int
    model: str
    usage: Usage | None = Field(default=None, description="A stream has this only with `include_usage`.")


class Choice(Record):
    """These fields are common to all choices."""

    index: int = Field(default=0, description="This is the prompt's place times `n`, plus the place among its choices.")
    finish_reason: FinishReason | None
    label_probabilities: dict[str, float] | None = Field(
        default=None,
        description="Only a `label` model gives this. It has the likeliest labels, the best first.",
        exclude_if=lambda probabilities: probabilities is None,
    )


class CompletionLogprobs(Record):
    """Each of these lists has an item for each token."""

    tokens: list[str]
    token_logprobs: list[float]
    top_logprobs: list[dict[str, float]] = Field(description="Each has the likeliest tokens, and the chosen one.")
    text_offset: list[int] = Field(description="Each counts the characters before the token, with the prompt's.")


class CompletionChoice(Choice):
    """A choice holds the generated text, and says why it ended."""

    text: str
    logprobs: CompletionLogprobs | None = None


class Completion(Reply):
    """A completion is a whole reply to a prompt, or one event of a streamed reply."""

    object: Literal["text_completion"] = "text_completion"
    choices: list[CompletionChoice]


class AssistantMessage(Record):
    """This is the message that the model wrote."""

    role: Literal["assistant"] = "assistant"
    content: str | None = Field(description="This is null if the message only calls tools.")
    tool_calls: list[ToolCall] | None = Field(default=None, exclude_if=lambda calls: calls is None)


class TopLogprob(Record):
    """This is a token with its log-probability. A token may hold only a part of a character's bytes."""

    token: str
    logprob: float
    bytes: list[int]


class TokenLogprob(TopLogprob):
    """This is a token of the message, with the likeliest tokens for its place."""

    top_logprobs: list[TopLogprob]


class ChatLogprobs(Record):
    """The content has an item for each token."""

    content: list[TokenLogprob]
    refusal: None = None


class ChatChoice(Choice):
    """A choice holds the model's message, and says why it ended."""

    message: AssistantMessage
    logprobs: ChatLogprobs | None = None


class ChatCompletion(Reply):
    """A chat completion is a whole reply to a conversation."""

    object: Literal["chat.completion"] = "chat.completion"
    choices: list[ChatChoice]


class Delta(Record):
    """A delta is the text, and any whole calls, that one event adds to a streamed message."""

    role: Literal["assistant"] | None = Field(
        default=None, description="Only a choice's first chunk has this.", exclude_if=lambda role: role is None
    )
    content: str
    tool_calls: list[ToolCallDelta] | None = Field(default=None, exclude_if=lambda calls: calls is None)


class ChatChunkChoice(Choice):
    """A chunk's choice holds the new text. In the message's last chunk, it also says why the message ended."""

    delta: Delta
    logprobs: ChatLogprobs | None = None


class ChatChunk(Reply):
    """A chunk is one event of a streamed reply to a conversation."""

    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"
    choices: list[ChatChunkChoice]
