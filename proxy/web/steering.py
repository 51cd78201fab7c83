"""The routes that steer a session from outside its client: pins, and a request to compact."""

from datetime import datetime
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request
from pydantic import ConfigDict, ValidationError
from starlette.requests import ClientDisconnect

from proxy.messages.errors import ApiError
from proxy.store import steering
from proxy.web.bodies import receive_body
from proxy.web.routing import private_router
from proxy.web.sessions import Id, Report
from proxy.web.shapes import Shape

BODY_BYTES = 64 << 10

router = private_router()


class NewPin(Shape):
    model_config = ConfigDict(extra="forbid")
    text: str


class Focus(Shape):
    model_config = ConfigDict(extra="forbid")
    focus: str | None = None
    """What the summary should attend to."""


class Pin(Shape):
    id: str
    text: str
    at: datetime


class Pins(Shape):
    data: list[Pin]


Given = TypeVar("Given", bound=Shape)


async def _body(request: Request, _: Report) -> bytes:
    """FastAPI would read a body of any size, and before it knows who is asking."""
    too_large = ApiError(413, f"the body is larger than {BODY_BYTES >> 10} KB")
    try:
        return await receive_body(request, request.app.state.services.settings.body_timeout, BODY_BYTES, too_large)
    except ClientDisconnect:
        raise ApiError(408, "the client left before its body had arrived") from None


Body = Annotated[bytes, Depends(_body)]


def _parsed(body: bytes, shape: type[Given]) -> Given:
    try:
        return shape.model_validate_json(body or b"{}")
    except ValidationError as error:
        causes = (f"{next(iter(each['loc']), 'the body')}: {each['msg']}" for each in error.errors())
        raise ApiError(400, "; ".join(causes)) from None


def _takes(shape: type[Shape], *, required: bool) -> dict[str, Any]:
    content = {"application/json": {"schema": shape.model_json_schema()}}
    return {"requestBody": {"required": required, "content": content}}


@router.get("/sessions/{id}/pins")
def list_pins(report: Report) -> Pins:
    """Oldest first."""
    return Pins(data=[Pin.model_validate(pin) for pin in steering.read(report.reader.database, report.key).pins])


@router.post("/sessions/{id}/pins", openapi_extra=_takes(NewPin, required=True))
def add_pin(request: Request, report: Report, body: Body) -> Pin:
    """Put this text in every later carry-over of the session."""
    text, services = _parsed(body, NewPin).text, request.app.state.services
    pin = steering.add_pin(services.database, report.key, text, services.clock(), archives=services.settings.archive)
    return Pin.model_validate(pin)


@router.delete("/sessions/{id}/pins/{pin}")
def remove_pin(report: Report, pin: Id) -> Pin:
    """Leave it out of later carry-overs."""
    return Pin.model_validate(steering.remove_pin(report.reader.database, report.key, pin))


@router.post("/sessions/{id}/compact", status_code=202, openapi_extra=_takes(Focus, required=False))
def compact(request: Request, report: Report, body: Body) -> Focus:
    """Have the session summarised, on the next main turn that has something to cut."""
    focus, services = _parsed(body, Focus).focus or "", request.app.state.services
    if services.settings.shadow:
        raise ApiError(409, "in shadow mode nothing is edited, so a session cannot be compacted")
    asked = steering.request_compaction(
        services.database, report.key, focus, services.clock(), archives=services.settings.archive
    )
    return Focus(focus=asked.focus or None)
