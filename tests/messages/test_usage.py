from proxy.messages.usage import Usage, prompt_size

REPORTED = {
    "input_tokens": 1,
    "cache_read_input_tokens": 20,
    "cache_creation_input_tokens": 700,
    "cache_creation": {"ephemeral_5m_input_tokens": 300, "ephemeral_1h_input_tokens": 400},
    "output_tokens": 5,
}


def test_usage_is_split_by_price_class():
    assert Usage.read(REPORTED) == Usage(input=1, cache_read=20, cache_write=300, cache_write_1h=400, output=5)


def test_a_reply_that_ran_server_tools_does_not_give_the_prompt_s_size():
    assert prompt_size({"content": [], "usage": REPORTED}) == 721
    assert prompt_size({"content": [{"type": "web_search_tool_result"}], "usage": REPORTED}) is None


def test_the_prompt_s_size_is_that_of_the_first_pass_if_that_read_it_alone():
    def size(first_block, *passes):
        iterations = [REPORTED | {"type": kind, "input_tokens": 1 + 100 * n} for n, kind in enumerate(passes)]
        content = [{"type": first_block}, {"type": "web_search_tool_result"}]
        return prompt_size({"content": content, "usage": {"input_tokens": 9_999, "iterations": iterations}})

    assert size("server_tool_use", "message", "advisor_message", "message") == 721
    assert size("server_tool_use", "fallback_message") == 721
    assert size("compaction", "compaction", "message") is None
    assert size("web_search_tool_result", "message") is None
