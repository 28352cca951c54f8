"""A request's fields as a query, for the routes and the `requests` topic alike."""

from tidemem.schemas.errors import RecordError
from tidemem.schemas.messages import Query
from tidemem.schemas.parsing import Fields, check_ids
from tidemem.schemas.requests import parse_request
from tidemem.schemas.scenarios import Base
from tidemem.schemas.settings import Settings


def query_for(fields: Fields, settings: Settings) -> Query:
    request, limits = parse_request(fields), settings.limits
    settings.lists.check(request.scenario or Base.HOME, has_items=bool(request.items))
    check_ids(request, limits)
    for field, count in (("k", request.k), ("offset", request.offset)):
        if limits and count > limits.k:
            raise RecordError(f"{field} is {count:,}; the limit is {limits.k:,}")
    return Query(
        request.request_id,
        request.user_id,
        None,
        request.k,
        request.candidates,
        instruction=request.instruction,
        context=request.items,
        offset=request.offset,
        repeats=request.repeats,
        filter=request.filter,
        scenario=request.scenario,
        boost=request.boost,
        pin=request.pin,
        max_per=request.max_per,
        seen=request.cursor,
    )
