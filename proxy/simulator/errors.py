"""Errors in the API's shape."""

from collections.abc import Mapping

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


class Refusal(Exception):
    """An error reply. `kind` names the broken rule, for counting; `code` and `details` are the API's `details`."""

    def __init__(
        self,
        status: int,
        message: str,
        headers: Mapping[str, str] | None = None,
        *,
        kind: str = "scripted",
        code: str | None = None,
        details: Json | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.headers = dict(headers or {})
        self.kind = kind
        self.code = code
        self.details = details or {}

    def body(self, request_id: str) -> Json:
        error: Json = {"type": ERROR_TYPES.get(self.status, "api_error"), "message": self.message}
        if self.code:
            error["details"] = {"error_code": self.code, **self.details}
        return {"type": "error", "error": error, "request_id": request_id}


def invalid(kind: str, message: str, code: str | None = None) -> Refusal:
    return Refusal(400, message, kind=kind, code=code)
