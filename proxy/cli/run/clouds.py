"""The variables by which Claude Code and the SDKs reach Claude through a cloud."""

from dataclasses import dataclass, field

AWS_REGION = ("AWS_REGION", "AWS_DEFAULT_REGION")
BEDROCK_KEY = "AWS_BEARER_TOKEN_BEDROCK"


@dataclass(frozen=True)
class Cloud:
    name: str
    word: str  # in Claude Code's own variables
    base_url: str  # the variable that points a client elsewhere
    sign: str  # a variable that shows an SDK to be set up for it
    address: str  # with a gap for each of `parts`
    parts: tuple[tuple[str, ...], ...]  # the variables that may give each; the first that is set counts
    default: str = ""  # of the first part
    special: dict[str, str] = field(default_factory=dict)  # other addresses, by the first part
    path: str = ""  # that the client's base URL has after the address
    keys: tuple[str, ...] = ()  # with none of these, the client signs its requests with SigV4
    model_regions: tuple[str, ...] = ()  # the start of variables that send one model to another region
    displaces: tuple[str, ...] = ()  # variables that a client refuses beside a base URL

    @property
    def switch(self) -> str:
        return f"CLAUDE_CODE_USE_{self.word}"

    @property
    def skips_auth(self) -> str:
        return f"CLAUDE_CODE_SKIP_{self.word}_AUTH"


BEDROCK = Cloud(
    "Bedrock",
    "BEDROCK",
    "ANTHROPIC_BEDROCK_BASE_URL",
    sign=BEDROCK_KEY,
    address="https://bedrock-runtime.{}.amazonaws.com",
    parts=(AWS_REGION,),
    keys=(BEDROCK_KEY,),
    model_regions=("ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION",),
)
CLOUDS = (
    Cloud(
        "Vertex AI",
        "VERTEX",
        "ANTHROPIC_VERTEX_BASE_URL",
        sign="CLOUD_ML_REGION",
        address="https://{}-aiplatform.googleapis.com",
        parts=(("CLOUD_ML_REGION",),),
        special={
            "global": "https://aiplatform.googleapis.com",
            "us": "https://aiplatform.us.rep.googleapis.com",
            "eu": "https://aiplatform.eu.rep.googleapis.com",
        },
        path="/v1",
        model_regions=("VERTEX_REGION_CLAUDE_",),
    ),
    BEDROCK,
    Cloud(
        "Bedrock Mantle",
        "MANTLE",
        "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
        sign=BEDROCK_KEY,
        address="https://bedrock-mantle.{}.api.aws/anthropic",
        parts=(AWS_REGION,),
        keys=(BEDROCK_KEY, "ANTHROPIC_AWS_API_KEY"),
    ),
    Cloud(
        "Claude on AWS",
        "ANTHROPIC_AWS",
        "ANTHROPIC_AWS_BASE_URL",
        sign="ANTHROPIC_AWS_WORKSPACE_ID",
        address="https://aws-external-anthropic.{}.api.aws",
        parts=(AWS_REGION,),
        keys=("ANTHROPIC_AWS_API_KEY",),
    ),
    Cloud(
        "Claude on Google Cloud",
        "ANTHROPIC_GOOGLE_CLOUD",
        "ANTHROPIC_GOOGLE_CLOUD_BASE_URL",
        sign="ANTHROPIC_GOOGLE_CLOUD_WORKSPACE_ID",
        address="https://claude.googleapis.com/v1/projects/{1}/locations/{0}/workspaces/{2}/invoke",
        parts=(
            ("ANTHROPIC_GOOGLE_CLOUD_LOCATION",),
            ("ANTHROPIC_GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT"),
            ("ANTHROPIC_GOOGLE_CLOUD_WORKSPACE_ID",),
        ),
        default="global",
    ),
    Cloud(
        "Foundry",
        "FOUNDRY",
        "ANTHROPIC_FOUNDRY_BASE_URL",
        sign="ANTHROPIC_FOUNDRY_RESOURCE",
        address="https://{}.services.ai.azure.com/anthropic",
        parts=(("ANTHROPIC_FOUNDRY_RESOURCE",),),
        displaces=("ANTHROPIC_FOUNDRY_RESOURCE",),
    ),
)
