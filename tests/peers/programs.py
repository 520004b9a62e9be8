"""llama.cpp's and Ollama's servers, each in processes of its own and reachable from this machine alone."""

import os
import re
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import gguf
import httpx
import psutil

from tests.live import wait_for


class Answer(NamedTuple):
    """Holds what a program made of a prompt, and its greedy reply."""

    prompt_ids: list[int]
    text: str
    logprobs: list[float]  # of the five likeliest first tokens


@contextmanager
def _running(command, log, **variables):
    with log.open("wb") as file:
        process = psutil.Popen(command, stdout=file, stderr=file, env=os.environ | variables)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()


def _post(http, path, body):
    response = http.post(path, json=body)
    assert response.status_code == 200, response.text
    return response.json()


class LlamaServer:
    def __init__(self, http):
        self.http = http

    def tokenize(self, text):
        return _post(self.http, "/tokenize", {"content": text, "add_special": True})["tokens"]

    def render(self, messages):
        return _post(self.http, "/apply-template", {"messages": messages})["prompt"]

    def answer(self, prompt, max_tokens):
        """Continues a text, or replies to a list of messages."""
        body = {"temperature": 0, "max_tokens": max_tokens, "cache_prompt": False}
        if isinstance(prompt, str):
            reply = _post(self.http, "/v1/completions", body | {"prompt": prompt, "logprobs": 5})
            text = reply["choices"][0]["text"]
        else:
            body |= {"messages": prompt, "logprobs": True, "top_logprobs": 5}
            reply = _post(self.http, "/v1/chat/completions", body)
            prompt, text = self.render(prompt), reply["choices"][0]["message"]["content"]
        ids = self.tokenize(prompt)
        assert len(ids) == reply["usage"]["prompt_tokens"]
        return Answer(
            ids, text, [top["logprob"] for top in reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]]
        )


@contextmanager
def llama_server(gguf_file, *flags):
    """Serves a file with attention in float32."""
    with tempfile.TemporaryDirectory() as scratch:  # a socket's path must be short
        address, log = f"{scratch}/llama.sock", Path(scratch, "log")
        command = ["llama-server", "-m", gguf_file, "--host", address, "--offline", "--no-warmup", "-fit", "off"]
        command += ["-t", "1", "--threads-http", "2", "-np", "1", "-c", "256", "--cache-ram", "0"]
        command += ["-fa", "off", "-ctk", "f32", "-ctv", "f32", *flags]
        http = httpx.Client(transport=httpx.HTTPTransport(uds=address), base_url="http://llama", timeout=120)
        with _running(command, log) as process, http:

            def is_up():
                assert process.poll() is None, log.read_text(errors="replace")[-3000:]
                with suppress(httpx.TransportError):
                    return http.get("/health").status_code == 200

            wait_for(is_up)
            yield LlamaServer(http)


class Ollama:
    def __init__(self, http, variables):
        self.http, self._variables = http, variables

    def create(self, folder):
        """Makes the model `tuned` from a download, as its user would."""
        command = ["ollama", "create", "tuned", "-f", "Modelfile"]
        done = subprocess.run(command, cwd=folder, env=os.environ | self._variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        fields = gguf.GGUFReader(folder / "model.gguf").fields
        self._end = fields["tokenizer.ggml.eos_token_id"].contents()
        self._end_spelling = fields["tokenizer.ggml.tokens"].contents(self._end)

    def render(self, messages):
        reply = self._ask("/api/chat", 1, messages=messages, _debug_render_only=True)
        return reply["_debug_info"]["rendered_template"]

    def answer(self, prompt, max_tokens):
        """Continues a text, or replies to a list of messages. A BOS token that Ollama adds has the id None."""
        if isinstance(prompt, str):
            reply = self._ask("/api/generate", max_tokens, prompt=prompt, logprobs=True, top_logprobs=5)
            text = reply["response"]
        else:
            reply = self._ask("/api/chat", max_tokens, messages=prompt, logprobs=True, top_logprobs=5)
            prompt, text = self.render(prompt), reply["message"]["content"]
        ids = self._tokenize(prompt)
        ids = [None] * (reply["prompt_eval_count"] - len(ids)) + ids
        return Answer(ids, text, [top["logprob"] for top in reply["logprobs"][0]["top_logprobs"]])

    def _tokenize(self, text):
        """Ollama tells ids only as the `context` of a generation. An end token parts the text's from the reply's."""
        ids = self._ask("/api/generate", 1, prompt=text + self._end_spelling, template="{{ .Prompt }}")["context"]
        return ids[: len(ids) - 1 - ids[::-1].index(self._end)]

    def _ask(self, path, max_tokens, **body):
        options = {"temperature": 0, "num_predict": max_tokens, "num_thread": 1, "num_ctx": 256}
        return _post(self.http, path, {"model": "tuned", "stream": False, "options": options, **body})


@contextmanager
def ollama_server(home):
    """Serves with the cloud features off. Its proxy is a port of ours that takes no connection, so nothing leaves."""
    log = home / "log"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        variables = {"HOME": str(home), "OLLAMA_MODELS": str(home / "models"), "OLLAMA_NO_CLOUD": "1"}
        variables |= {"HTTPS_PROXY": proxy, "HTTP_PROXY": proxy, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        variables |= {"OLLAMA_MAX_LOADED_MODELS": "1"}
        with _running(["ollama", "serve"], log, OLLAMA_HOST="127.0.0.1:0", **variables):
            address = wait_for(lambda: re.search(r"Listening on (127\.0\.0\.1:\d+)", log.read_text()))[1]
            with httpx.Client(base_url=f"http://{address}", timeout=120, trust_env=False) as http:
                yield Ollama(http, variables | {"OLLAMA_HOST": address})
