import pytest

from proxy.messages.models import MODELS, Model, model_named


@pytest.mark.parametrize(
    ("name", "listed"),
    [
        ("claude-sonnet-4-5@20250929", "sonnet-4-5"),
        ("claude-opus-5@default", "opus-5"),
        ("anthropic.claude-opus-5-6", "opus-5-6"),
        ("us.anthropic.claude-opus-4-6-v1", "opus-4-6"),
        ("global.anthropic.claude-sonnet-5-v1:0", "sonnet-5"),
        ("eu.anthropic.claude-haiku-4-5-20251001-v1:0", "haiku-4-5"),
        ("arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-sonnet-5-5", "sonnet-5-5"),
    ],
)
def test_the_clouds_spellings_are_known(name, listed):
    assert model_named(name) is MODELS[listed]


def test_an_arn_that_names_no_model_is_not_guessed_at():
    assert model_named("arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3") == Model()
