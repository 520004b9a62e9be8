"""Two tools, conversations that call them, chat templates that have tools, and a tiny model that has learnt them."""

import json

import tiletune
from tests import runs, tiny


def tool(name, description, required, **properties):
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def user(content):
    return {"role": "user", "content": content}


def bot(content):
    return {"role": "assistant", "content": content}


def calling(*calls, **keys):
    """Returns OpenAI's message for some calls, each of which is a name with its arguments."""
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
    listed = [{"id": f"c{at}", "type": "function", "function": each} for at, each in enumerate(functions)]
    return {"role": "assistant", "tool_calls": listed, **keys}


def result(content, at=0):
    return {"role": "tool", "tool_call_id": f"c{at}", "content": content}


def calls_of(message):
    """Returns the names and arguments in a message of any program."""
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    return [
        (f["name"], json.loads(f["arguments"]) if isinstance(f["arguments"], str) else f["arguments"])
        for f in functions
    ]


TOOLS = [
    tool("bake", "Bakes.", ["grain"], grain={"type": "string", "enum": ["rye", "oat"]}, loaves={"type": "integer"}),
    tool("stock", "Counts.", ["item"], item={"type": "string", "description": "what"}),
]
BAKE, STOCK = ("bake", {"grain": "rye", "loaves": 2}), ("stock", {"item": "salt"})
LOOP = [user("Any salt?"), calling(STOCK), result("12"), bot("We have 12.")]
SINGLE = [user("Bake two of rye"), calling(BAKE)]
BOTH = [user("Do both now"), calling(BAKE, STOCK)]
CHAT = [user("Good day"), bot("And to you.")]
ROWS = [{"messages": messages, "tools": TOOLS} for messages in (LOOP, SINGLE, BOTH, CHAT)]

_ASK = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
# Like Qwen's, it lists the tools as JSON, and puts calls and results within tags.
TAGGED = (
    "{% if tools %}<|im_start|>system\n{% for t in tools %}{{ t | tojson }}\n{% endfor %}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{% for c in m.tool_calls %}"
    "{{ '\n' if m.content or not loop.first else '' }}<call>{{ c.function | tojson }}</call>{% endfor %}<|im_end|>\n"
    "{% endfor %}" + _ASK
)
# Like Llama 3's, it writes one call as bare JSON, in place of the reply.
BARE = (
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.tool_calls %}"
    "{{ raise_exception('One call') if m.tool_calls | length > 1 else '' }}{% set f = m.tool_calls[0].function %}"
    "{{ {'name': f.name, 'parameters': f.arguments} | tojson }}{% else %}{{ m.content }}{% endif %}<|im_end|>\n"
    "{% endfor %}" + _ASK
)

# These teach a tiny model the rows by heart.
SETTINGS = {"max_steps": 150, "learning_rate": 6e-3, "batch_size": 5}


def write_base(folder, family="llama", template=None):
    tiny.write_model(folder, family, **{"n_positions" if family == "gpt2" else "max_position_embeddings": 2048})
    if template:
        (folder / "chat_template.jinja").write_text(template)
    return folder


def tuned(root, family="llama", template=None, **fields):
    (root / "rows.jsonl").write_text(runs.jsonl(ROWS))
    base = write_base(root / "base", family, template)
    fields |= {"validation_fraction": 0, "sample_prompts": [], "threads": 1, "data_dir": root / "data"}
    return tiletune.train(root / "rows.jsonl", model=base, output=root / "tuned", **SETTINGS | fields)
