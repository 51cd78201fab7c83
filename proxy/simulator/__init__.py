"""A strict stand-in for the Messages API, for the demo, replays and tests.

`Api` is the core, and does no I/O: it reads a `prompt`, applies the `rules`, checks the `binding` of
thinking, and bills through a `cache`. `Simulator` serves it over HTTP, with a plain function as the model, in
the `forms` of Anthropic and of the clouds.

Nothing here may import from the rest of the proxy: a check that shared its code would share its mistakes.
"""

from proxy.simulator.api import Api
from proxy.simulator.app import Model, Received, Reply, Simulator, tool_loop
from proxy.simulator.cache import Usage
from proxy.simulator.rules import Limits
from proxy.simulator.server import serving
from proxy.simulator.shapes import Json, Refusal, assistant, call, result, text, thinking, user

__all__ = [
    "Api",
    "Json",
    "Limits",
    "Model",
    "Received",
    "Refusal",
    "Reply",
    "Simulator",
    "Usage",
    "assistant",
    "call",
    "result",
    "serving",
    "text",
    "thinking",
    "tool_loop",
    "user",
]
