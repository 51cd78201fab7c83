"""`GET /access`, from which the page learns what to offer."""

from fastapi import Request

from proxy.web.access import Access, Role
from proxy.web.routing import private_router
from proxy.web.shapes import Shape

router = private_router()


class Rights(Shape):
    role: Role
    tenant: str | None
    """Whose sessions it reads. Null where it reads everyone's."""
    can_change: bool


@router.get("/access")
def get_access(request: Request) -> Rights:
    """What the credential that you sent may do."""
    access: Access = request.app.state.access
    role = access.role(request.headers)
    return Rights(role=role, tenant=access.readable_tenant(request.headers), can_change=role != "reader")
