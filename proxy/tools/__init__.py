"""The proxy's own tools. The model's tools run on the client's machine, so the proxy answers these two itself."""

from proxy.compaction.policy import Policy
from proxy.messages.codec import Json
from proxy.messages.request import Request
from proxy.tools import compact, recall


def offered(request: Request, policy: Policy) -> list[Json]:
    """The definitions of the proxy's tools that may be added to this request."""
    theirs = request.prefix.tool_names
    wanted = policy.own_tools == "always" or (policy.own_tools != "never" and theirs)
    if not (wanted and request.chooses_tools_freely):
        return []
    ours = [recall.DEFINITION, compact.DEFINITION] if policy.summary else [recall.DEFINITION]
    return [tool for tool in ours if tool["name"] not in theirs]
