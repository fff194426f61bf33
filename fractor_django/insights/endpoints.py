"""The views that machines read: `health/` and `metrics/`."""

from collections.abc import Callable
from typing import Any, TypeVar

from django.conf import settings
from django.db import DatabaseError, InterfaceError, transaction
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_LATEST

from fractor_django.conf import config
from fractor_django.middleware.tenancy import tenancy

from .health import problems_and_notices
from .metrics import all_metrics

View = TypeVar("View", bound=Callable[..., Any])
VIEW = "fractor_django.view_dashboard"


def outside_transactions(view: View) -> View:
    """Exempt a view from `ATOMIC_REQUESTS`, under which it would hold SQLite's one write lock."""
    for alias in settings.DATABASES:
        view = transaction.non_atomic_requests(alias)(view)
    return view


def _for_machines(view: Callable[[HttpRequest], HttpResponse]) -> Callable[..., HttpResponse]:
    wrapped = outside_transactions(never_cache(require_safe(view)))
    # What `login_not_required` sets. Importing that would need django.contrib.auth installed.
    wrapped.login_required = False  # type: ignore[attr-defined]
    return wrapped


@_for_machines
def health(request: HttpRequest) -> HttpResponse:
    """200, or 503. Anyone gets the status, but the reasons name queues and jobs."""
    problems, notices = problems_and_notices(named=lambda: _may_see_names(request))
    body = {"healthy": not problems, "problems": problems}
    return JsonResponse(
        body | {"notices": notices} if notices else body, status=503 if problems else 200
    )


@_for_machines
def metrics(request: HttpRequest) -> HttpResponse:
    """For those who may view the dashboard, and for whoever bears `METRICS_TOKEN`."""
    if _may_see_names(request):
        return HttpResponse(all_metrics(), content_type=CONTENT_TYPE_LATEST)
    return HttpResponse(
        'Sign in as staff with view_dashboard, or send FRACTOR["METRICS_TOKEN"] as a bearer '
        "token.\n",
        status=403,
        content_type="text/plain",
    )


def _may_see_names(request: HttpRequest) -> bool:
    if _bears_token(request):
        return True
    user = getattr(request, "user", None)
    try:
        return bool(user and user.is_staff and user.has_perm(VIEW) and tenancy().in_public())
    except (DatabaseError, InterfaceError):
        return False


def _bears_token(request: HttpRequest) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    token = config().metrics_token
    return bool(token) and scheme.lower() == "bearer" and constant_time_compare(given, token or "")
