"""An agent that talks through the SDK's own client for a cloud. Each has a dummy token, so it looks for no other."""

import anthropic
from botocore.eventstream import EventStreamBuffer

from tests.support import KEY, PATIENCE, Agent

ARN = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-sonnet-5-6"
MODELS = {"vertex": "claude-sonnet-5-6@20261101", "bedrock": ARN}
VERTEX = "/v1/projects/p-1/locations/us-east5/publishers/anthropic/models"
BEDROCK = f"/model/{ARN.replace('/', '%2F')}"
# By cloud, and whether it streams.
PATHS = {
    ("vertex", False): f"{VERTEX}/{MODELS['vertex']}:rawPredict",
    ("vertex", True): f"{VERTEX}/{MODELS['vertex']}:streamRawPredict",
    ("bedrock", False): f"{BEDROCK}/invoke",
    ("bedrock", True): f"{BEDROCK}/invoke-with-response-stream",
}


def cloud_client(cloud, url, key=KEY):
    options = {"max_retries": 0, "timeout": PATIENCE, "http_client": anthropic.DefaultHttpxClient(verify=False)}
    if cloud == "vertex":
        place = {"region": "us-east5", "project_id": "p-1"}
        return anthropic.AnthropicVertex(base_url=f"{url}/v1", access_token=key, **place, **options)
    return anthropic.AnthropicBedrock(base_url=url, api_key=key, aws_region="us-east-1", **options)


class CloudAgent(Agent):
    def __init__(self, proxy, cloud, stream, **fields):
        super().__init__(proxy, "Fix the build.", **{"model": MODELS[cloud]} | fields)
        self.cloud, self.stream, self.path = cloud, stream, PATHS[cloud, stream]

    def turn(self, *replies, headers=()):
        self.sim.script(*replies)
        with cloud_client(self.cloud, self.proxy.url, self.key) as client:
            if self.stream:
                with client.messages.stream(**self.body(), extra_headers=dict(headers)) as streamed:
                    reply, response = streamed.get_final_message(), streamed.response
            else:
                response = client.messages.with_raw_response.create(**self.body(), extra_headers=dict(headers))
                reply = response.parse()
        self.responses.append(response)
        content = [block.to_dict(exclude_none=True) for block in reply.content]
        self.history.append({"role": "assistant", "content": content})
        return content

    def count(self):
        with cloud_client(self.cloud, self.proxy.url, self.key) as client:
            body = {name: value for name, value in self.body().items() if name != "max_tokens"}
            return client.messages.count_tokens(**body).input_tokens


def frames_in(stream):
    """As botocore reads them, checksums and all."""
    buffer = EventStreamBuffer()
    buffer.add_data(stream)
    return list(buffer)
