"""The largest legal request of each kind, for the soak."""

from served import CHAT, TEXT, encode_post

ROOM = (8 << 20) - 4096  # of a body, less its other fields


def large_requests(context: int) -> dict[str, bytes]:
    """Whole HTTP requests by name, for a vocabulary of at least 1,000 tokens. Each has one right answer."""
    ask = {"messages": [{"role": "user", "content": "a"}], "max_tokens": 8, "seed": 1}
    scores = {"seed": 1, "ignore_eos": True, "n": 128}
    call = {"role": "assistant", "tool_calls": [{"name": "f", "arguments": "[" + "{}," * (ROOM // 3) + "0]"}]}
    tools = [{"type": "function", "function": {"name": f"f{i}", "description": "d" * (ROOM // 520)}} for i in range(512)]

    def formatted(schema: object) -> dict[str, object]:
        return ask | {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}}

    bodies: dict[str, tuple[str, object]] = {
        "word": (TEXT, {"prompt": "a" * ROOM}),
        "prose": (TEXT, {"prompt": "so it goes " * (ROOM // 11)}),
        "ids": (TEXT, {"prompt": [5] * (ROOM // 3)}),
        "prompts": (TEXT, {"prompt": [[300] * (context - 1)] * 128, "max_tokens": 1, "seed": 1}),
        "message": (CHAT, {"messages": [{"role": "user", "content": "a" * ROOM}]}),
        "messages": (CHAT, {"messages": [{"role": "user", "content": "a" * 30}] * 130_000}),
        "arguments": (CHAT, ask | {"messages": [call]}),
        "tools": (CHAT, ask | {"tools": tools}),
        "metadata": (CHAT, ask | {"metadata": {f"{i:x}": 0 for i in range(ROOM // 12)}}),
        "enum": (CHAT, formatted({"enum": [f"{i:x}" for i in range(50_000)]})),
        "pattern": (CHAT, formatted({"type": "string", "pattern": "(.?){500}x"}) | {"n": 15}),
        "stops": (CHAT, ask | {"stop": ["x" * 1024] * 32, "n": 128}),
        "scores": (CHAT, ask | scores | {"logprobs": True, "top_logprobs": 20, "max_tokens": context}),
        "echo": (TEXT, scores | {"prompt": [300] * (context - 1), "echo": True, "logprobs": 20, "max_tokens": 1}),
        "tokenize": ("/tokenize", {"content": "a" * ROOM, "with_pieces": True}),
        "tokenize-lines": ("/tokenize", {"content": "a b\n" * (ROOM // 5)}),
        "detokenize": ("/detokenize", {"tokens": [999] * (ROOM // 5)}),
    }
    return {name: encode_post(path, body) for name, (path, body) in bodies.items()}
