"""Refuses options that were put where their route would ignore them."""

from fastapi import Request

from clipshift.service.errors import ServiceError


async def refuse_strays(request: Request) -> None:
    """For requests that change a task, where a lost `holdout` or `keep_labels` does harm."""
    if request.method == "GET":
        return
    route = request.scope["route"]
    known = [field.alias for field in route.dependant.query_params]
    takes_body = route.body_field or route.openapi_extra
    hint = f"Its query takes only {', '.join(known)}." if known else "It takes no query."
    if unknown := request.query_params.keys() - set(known):
        raise ServiceError("invalid_request", f"This route has no ?{min(unknown)[:80]}. {hint}")
    if known and not takes_body and (await request.body()).strip() not in (b"", b"{}", b"null"):
        message = f"This route takes no body. Put its option in the query, as ?{known[0]}=…"
        raise ServiceError("invalid_request", message)
