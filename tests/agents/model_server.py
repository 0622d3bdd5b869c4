"""A scripted model on loopback, in the wire formats of Anthropic, OpenAI and Google.

Reply number n counts 100n fresh input, 1000n cached input and 20n output tokens, of which 5n are
reasoning. In Anthropic's format it also writes 10n to the cache.
"""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import stop_serving

SERVED_MODEL = "served-model"


@dataclass
class Say:
    text: str
    # Sent first, where the wire format keeps a model's reasoning.
    thinking: str = ""


@dataclass
class Call:
    tool: str
    # Text for a tool that takes free-form input.
    arguments: dict | str


@dataclass
class Refuse:
    status: int
    message: str = "scripted refusal"
    headers: dict = field(default_factory=dict)


class Hang:
    """Never answer."""


@dataclass
class Raw:
    """Send these pieces as they are, status line included, with a pause after each."""

    pieces: object
    pause: float = 0


@dataclass
class Received:
    path: str
    headers: dict
    text: str

    @property
    def body(self):
        return json.loads(self.text)


class ModelServer(ThreadingHTTPServer):
    """Answers each request with the next step of `script`. The last step repeats."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = []
        self.requests = []
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def heard(self):
        return "\n".join(request.text for request in self.requests)

    def close(self):
        self.closing.set()
        stop_serving(self)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        with suppress(ConnectionError):
            self._answer()

    def _answer(self):
        text = self.rfile.read(int(self.headers["content-length"])).decode()
        path = self.path.partition("?")[0]
        wire = next((wire for end, wire in _WIRES.items() if path.endswith(end)), None)
        if wire is None:
            return self.send_error(404)
        request = Received(path, {name.lower(): v for name, v in self.headers.items()}, text)
        server = self.server
        server.requests.append(request)
        number = len(server.requests)
        step = server.script[min(number, len(server.script)) - 1]
        if not _schema_is_strict(request.body):
            step = Refuse(400, "the schema is not strict")
        match step:
            case Hang():
                server.closing.wait()
            case Raw(pieces, pause):
                for piece in pieces:
                    self.wfile.write(piece)
                    if server.closing.wait(pause):
                        break
            case Refuse(status, message, headers):
                error = {"type": "scripted", "message": message, "code": status}
                self._send(status, "application/json", json.dumps({"error": error}), headers)
            case Say() if wire is _chat and not request.body.get("stream"):
                body = completion(step.text, number)
                body["choices"][0]["message"]["reasoning_content"] = step.thinking
                self._send(200, "application/json", json.dumps(body))
            case _:
                self._send(200, "text/event-stream", "".join(map(_frame, wire(step, number))))
        return None

    def _send(self, status, content_type, text, headers=None):
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(text.encode())))
        # Clients that cannot be told to give up early then use up their retries at once.
        for name, value in (headers or {"retry-after-ms": "1", "retry-after": "1"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())


def _schema_is_strict(body):
    """Whether OpenAI's strict mode would take the request's answer schema, if it has one."""
    asked = body.get("text", {}).get("format") or body.get("response_format", {}).get("json_schema")
    return not asked or (asked["schema"]["type"] == "object" and _is_closed(asked["schema"]))


def _is_closed(schema):
    if "items" in schema:
        return _is_closed(schema["items"])
    properties = schema.get("properties")
    return properties is None or (
        schema.get("additionalProperties") is False
        and set(schema["required"]) == set(properties)
        and all(map(_is_closed, properties.values()))
    )


def _frame(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def _tokens(text):
    return [text[start : start + 16] for start in range(0, len(text), 16)]


def _messages(step, n):
    usage = {
        "input_tokens": 100 * n,
        "cache_read_input_tokens": 1000 * n,
        "cache_creation_input_tokens": 10 * n,
        "output_tokens": 1,
    }
    message = {"id": f"msg_{n}", "type": "message", "role": "assistant", "model": SERVED_MODEL}
    if isinstance(step, Say):
        block, stop = {"type": "text", "text": ""}, "end_turn"
        deltas = [{"type": "text_delta", "text": token} for token in _tokens(step.text)]
    else:
        block = {"type": "tool_use", "id": f"toolu_{n}", "name": step.tool, "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}]
        stop = "tool_use"
    yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
    blocks = [(block, deltas)]
    if thinking := getattr(step, "thinking", ""):
        thought = [{"type": "thinking_delta", "thinking": thinking}]
        blocks.insert(0, ({"type": "thinking", "thinking": "", "signature": "s"}, thought))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": stop},
        "usage": {"output_tokens": 20 * n},
    }
    yield {"type": "message_stop"}


def _responses(step, n):
    if isinstance(step, Say):
        content = [{"type": "output_text", "text": step.text}]
        item = {"type": "message", "role": "assistant", "content": content}
    elif isinstance(step.arguments, str):
        item = {"type": "custom_tool_call", "input": step.arguments}
    else:
        item = {"type": "function_call", "arguments": json.dumps(step.arguments)}
    if isinstance(step, Call):
        item |= {"call_id": f"call_{n}", "name": step.tool}
    usage = {
        "input_tokens": 1100 * n,
        "input_tokens_details": {"cached_tokens": 1000 * n},
        "output_tokens": 20 * n,
        "output_tokens_details": {"reasoning_tokens": 5 * n},
        "total_tokens": 1120 * n,
    }
    yield {"type": "response.created", "response": {"id": f"resp_{n}"}}
    if thinking := getattr(step, "thinking", ""):
        thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": thinking}]}
        yield {"type": "response.output_item.done", "item": thought}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": f"resp_{n}", "usage": usage}}


def completion(text, n=1, finish_reason="stop"):
    message = {"role": "assistant", "content": text}
    return {
        "model": SERVED_MODEL,
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {
            "prompt_tokens": 1100 * n,
            "prompt_tokens_details": {"cached_tokens": 1000 * n},
            "completion_tokens": 20 * n,
            "completion_tokens_details": {"reasoning_tokens": 5 * n},
            "total_tokens": 1120 * n,
        },
    }


def _chat(step, n):
    if isinstance(step, Say):
        deltas, stop = [{"content": token} for token in _tokens(step.text)], "stop"
        deltas[:0] = [{"reasoning_content": step.thinking}] if step.thinking else []
    else:
        function = {"name": step.tool, "arguments": json.dumps(step.arguments)}
        call = {"index": 0, "id": f"call_{n}", "type": "function", "function": function}
        deltas, stop = [{"tool_calls": [call]}], "tool_calls"
    chunk = {"id": f"c{n}", "object": "chat.completion.chunk", "created": 1, "model": SERVED_MODEL}
    for delta in deltas:
        yield {**chunk, "choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]}
    last = {"index": 0, "delta": {}, "finish_reason": stop}
    yield {**chunk, "choices": [last], "usage": completion("", n)["usage"]}
    yield "[DONE]"


def _gemini(step, n):
    if isinstance(step, Say):
        parts = [{"text": step.thinking, "thought": True}] if step.thinking else []
        parts.append({"text": step.text})
    else:
        parts = [{"functionCall": {"name": step.tool, "args": step.arguments}}]
    yield {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "modelVersion": SERVED_MODEL,
        "usageMetadata": {
            "promptTokenCount": 1100 * n,
            "cachedContentTokenCount": 1000 * n,
            "candidatesTokenCount": 15 * n,
            "thoughtsTokenCount": 5 * n,
            "totalTokenCount": 1120 * n,
        },
    }


_WIRES = {
    "/messages": _messages,
    "/responses": _responses,
    "/chat/completions": _chat,
    ":streamGenerateContent": _gemini,
}
