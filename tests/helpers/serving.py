"""What the tests of `moerun serve` and `moerun batch` share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from served import TEXT, Response, Server, encode_post
from support import MOERUN

# Like Qwen3's, it opens the reasoning on request, and drops that again from earlier turns.
TEMPLATE = r"""
{%- if tools %}{{ 'Call these in <tool_call>: ' + tools | map(attribute='function.name') | join(',') + '\n' }}{% endif %}
{%- for m in messages %}
  {%- if m.role == 'system' and not loop.first %}{{ raise_exception('system comes first') }}{% endif %}
  {{- m.role + ': ' + (m.content or '') }}
  {%- for call in m.tool_calls or [] %}{{ call.function.name + (call.function.arguments | tojson) }}{% endfor %}
  {{- '\n' }}
{%- endfor %}
{{- 'assistant: ' + ('<think>\n' if enable_thinking else '') }}"""

ENDLESS = encode_post(TEXT, {"prompt": "a", "max_tokens": 30000, "ignore_eos": True, "stream": True})


def byte_token(byte: int) -> int:
    return 3 + byte


def user(text: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": text}]


def template_flags(folder: Path) -> list[object]:
    (folder / "template.jinja").write_text(TEMPLATE)
    return ["--chat-template-file", folder / "template.jinja"]


@contextmanager
def serve(model: Path, *flags: object) -> Iterator[Server]:
    """The server must end in good order, which under the sanitizers means without a leak."""
    with Server([MOERUN, "serve", model, "-t", 1, *flags]) as server:
        yield server
        assert server.stop() == 0, server.output()


def assert_refused(response: Response, status: int, *phrases: object) -> None:
    error = response.json()["error"]
    assert response.status == status, error
    assert set(error) == {"message", "type", "param", "code"}
    for phrase in phrases:
        assert str(phrase) in error["message"]
