def test_a_compaction_says_what_it_kept_or_left_out_and_why(proxy):
    agent = proxy.agent()
    agent.work_until_compacted()

    [compaction] = proxy.read(f"/sessions/{agent.session}/compactions")["data"]

    kept = [each for each in compaction["choices"] if (each["part"], each["outcome"]) == ("index", "kept")]
    assert [each["reason"] for each in kept] == ["it was read"]
    assert kept[0]["tokens"] > kept[0]["count"] > 0
    assert proxy.read(f"/sessions/{agent.session}/refs/{kept[0]['refs'][0]}")["role"] == "assistant"
