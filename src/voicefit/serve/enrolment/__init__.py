"""Enrolment: a page and an API through which a person records, trains, dictates and corrects."""

from typing import TYPE_CHECKING

from voicefit.serve.enrolment.options import EnrolmentOptions

if TYPE_CHECKING:
    from fastapi import FastAPI

    from voicefit.serve.context import Context
    from voicefit.serve.enrolment.service import Enrolment

__all__ = ["EnrolmentOptions", "install"]


def install(app: "FastAPI", context: "Context", options: EnrolmentOptions | None = None) -> "Enrolment":
    """Adds the routes. The app's lifespan calls `start` and `stop` on the result."""
    from voicefit.serve.enrolment import operator_routes, page, routes
    from voicefit.serve.enrolment.service import Enrolment

    service = app.state.enrolment = Enrolment(context, options or EnrolmentOptions())
    context.preferences_of = service.preferences_of
    for part in (operator_routes, routes, page):
        app.include_router(part.router)
    return service
