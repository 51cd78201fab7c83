"""How upstreams say that a prompt is too long: the status, the words, and the window that they name."""

TOO_LONG = [
    (400, "prompt is too long: 210000 tokens > 200000 maximum", 200_000),
    (400, "input length and `max_tokens` exceed context limit: 190000 + 20000 > 200000", 200_000),
    (413, "Request exceeds the maximum allowed number of bytes.", None),
    (400, "Input is too long for requested model.", None),
    (400, "capability_rejected: prompt_too_long", None),
    (413, "Prompt is too long", None),
    (400, "Too many tokens", None),
    (400, "litellm.ContextWindowExceededError: it did not fit", None),
    (400, "This endpoint's maximum context length is 131072 tokens", 131_072),
    (400, "This model's maximum context length is 65536 tokens. However, you requested 70000 tokens", 65_536),
    (400, "the request exceeds the available context size", None),
    (400, "request (5031 tokens) exceeds the available context size (4096 tokens), try increasing it", 4_096),
    (400, "prompt too long; exceeded max context length", None),
    (400, "Your request exceeded model token limit: 262144 (requested: 270000)", 262_144),
    (400, "Prompt exceeds max length", None),
    (400, "tokens in request more than max tokens allowed", None),
    (400, "context window exceeds limit", None),
]
