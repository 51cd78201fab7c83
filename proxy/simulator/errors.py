"""Errors in the API's shape."""

from dataclasses import dataclass, field

from proxy.simulator.blocks import Json

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


@dataclass(eq=False)
class Refusal(Exception):
    """An error reply."""

    status: int
    message: str
    headers: dict[str, str] = field(default_factory=dict)
    kind: str = "scripted"  # the broken rule, for counting
    code: str | None = None  # this and `details` go in the API's `details`
    details: Json = field(default_factory=dict)

    def __str__(self) -> str:
        return self.message

    def body(self, request_id: str) -> Json:
        error: Json = {"type": ERROR_TYPES.get(self.status, "api_error"), "message": self.message}
        if self.code:
            error["details"] = {"error_code": self.code, **self.details}
        return {"type": "error", "error": error, "request_id": request_id}


def invalid(kind: str, message: str, code: str | None = None) -> Refusal:
    return Refusal(400, message, kind=kind, code=code)
