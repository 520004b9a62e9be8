"""Sorts out the fields that clients of OpenAI, llama.cpp, vLLM and Ollama send beside those that tiletune has.

A field that demands nothing is dropped, and one that has another name here gets it. One that demands what cannot be
given is refused, so that no reply passes for something that it is not.
"""

import json
from collections.abc import Mapping
from typing import Any

from tiletune.engine.errors import SettingError

_IGNORED = frozenset(
    (
        # A client's own marks, and OpenAI's billing and caching.
        *("chat_id", "metadata", "provider_specific_fields", "safety_identifier", "service_tier", "session_id"),
        *("prediction", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
        # How llama.cpp or Ollama should run a model and report on it.
        *("backend_sampling", "cache_prompt", "id_slot", "n_keep", "return_progress", "timings_per_token"),
        *("keep_alive", "num_batch", "num_ctx", "num_gpu", "num_keep", "num_thread", "use_mlock", "use_mmap"),
        *("reasoning_control", "reasoning_format", "sse_ping_interval"),
        # The details of samplers.
        *("dry_allowed_length", "dry_base", "dry_penalty_last_n", "dry_sequence_breakers", "dynatemp_exponent"),
        *("min_keep", "mirostat_eta", "mirostat_tau", "repeat_last_n", "samplers", "xtc_threshold"),
    )
)
# Options that are not implemented, each with the values besides null that demand nothing.
_UNSUPPORTED: dict[str, list[object]] = {
    "add_generation_prompt": [True],
    "audio": [],
    "best_of": [1],
    "continue_final_message": [False],
    "dry_multiplier": [0],
    "dynatemp_range": [0],
    "echo": [False],
    "extra_body": [{}],
    "function_call": ["none", "auto"],
    "grammar": [""],
    "ignore_eos": [False],
    "min_tokens": [0],
    "mirostat": [0],
    "modalities": [["text"]],
    "n_probs": [0],
    "skip_special_tokens": [True],
    "stop_token_ids": [[]],
    "store": [False],
    "suffix": [""],
    "tfs_z": [1],
    "top_a": [0],
    "top_n_sigma": [-1, 0],
    "typ_p": [1],
    "typical_p": [1],
    "verbosity": ["medium"],
    "web_search_options": [],
    "xtc_probability": [0],
}
_WITHOUT_TOOLS: dict[str, list[object]] = {
    "parallel_tool_calls": [True, False],
    "tool_choice": ["none", "auto"],
    "tools": [[]],
}
_UNSUPPORTED_IN_MESSAGES: dict[str, list[object]] = {
    "audio": [],
    "function_call": [],
    "images": [[]],
    "prefix": [False],
}
_OTHER_NAMES = {"n_predict": "max_tokens", "num_predict": "max_tokens", "repeat_penalty": "repetition_penalty"}
# Each of these values means the same as null.
_UNSET: dict[str, object] = {
    **dict.fromkeys(("frequency_penalty", "logit_bias", "logprobs", "n", "presence_penalty"), False),
    **dict.fromkeys(("reasoning_effort", "response_format", "tool_choice", "tools", "top_logprobs"), False),
    **dict.fromkeys(("max_completion_tokens", "max_tokens", "seed"), -1),
}


def own_request_fields(body: Mapping[str, Any], *, takes_tools: bool) -> dict[str, Any]:
    """Returns what is left of a request for tiletune's own fields to check."""
    given = {name: value for name, value in body.items() if value is not None and name not in _IGNORED}
    if given.pop("functions", None):
        message = "`functions` is not supported. Send each as one of `tools`, to /v1/chat/completions."
        raise SettingError(message, param="functions", code="unsupported_parameter")
    for other, own in _OTHER_NAMES.items():
        if other in given:
            given.setdefault(own, given.pop(other))
    if "think" in given:
        given.setdefault("chat_template_kwargs", {"enable_thinking": given.pop("think")})
    for name, unset in _UNSET.items():
        if type(given.get(name)) is type(unset) and given[name] == unset:
            del given[name]
    if given.get("best_of") == given.get("n"):  # all are returned, so none has to be chosen
        given.pop("best_of", None)
    unsupported = _UNSUPPORTED if takes_tools else _UNSUPPORTED | _WITHOUT_TOOLS
    _refuse_demands(given, unsupported | {"reasoning_effort": ["none"]})
    return {name: value for name, value in given.items() if name not in unsupported}


def own_message_fields(message: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a message's own fields. A client may send a reply back with all that its library added to it."""
    _refuse_demands(message, _UNSUPPORTED_IN_MESSAGES)
    own = {name: message[name] for name in ("role", "content") if message.get(name) is not None}
    kept = "tool_calls" if own.get("role") == "assistant" else "tool_call_id"
    own |= {kept: message[kept]} if message.get(kept) else {}
    may_be_blank = len(message) == 1 or message.keys() & {"content", "refusal", "tool_calls"}
    is_blank_reply = own.get("role") in ("assistant", "tool") and may_be_blank
    return {"content": ""} | own if is_blank_reply else own


def _refuse_demands(fields: Mapping[str, Any], unsupported: Mapping[str, list[object]]) -> None:
    """Refuses the first field that demands what is not implemented. False turns off all that is not on by default."""
    for name, harmless in unsupported.items():
        value = fields.get(name)
        is_off = value is False and not any(each is True for each in harmless)
        if value is not None and not is_off and value not in harmless:
            choices = "".join(f", or set it to {json.dumps(each)}" for each in harmless)
            message = f"`{name}` is not supported{' with this value' * bool(harmless)}. Leave it out{choices}."
            raise SettingError(message, param=name, code="unsupported_parameter")
