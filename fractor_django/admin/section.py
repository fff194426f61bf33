"""The base class of the dashboard's sections: permissions, pages, and replies to actions."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from typing import Any, ClassVar, NamedTuple

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.auth.views import redirect_to_login
from django.contrib.contenttypes.models import ContentType
from django.core.exceptions import BadRequest, PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.urls import URLPattern, path, reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _
from django.utils.translation import ngettext
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_POST, require_safe

from fractor_django.api.operating import replay_what_can_be
from fractor_django.insights.endpoints import VIEW as VIEW
from fractor_django.insights.endpoints import outside_transactions
from fractor_django.middleware.tenancy import tenancy
from fractor_django.store.backends.connect import database
from fractor_django.store.items.replay import Replayed

from .once import FIELD, acts_once

OPERATE = "fractor_django.operate_queues"
REPLAY = "fractor_django.replay_work"
SEND = "fractor_django.send_events"
START = "fractor_django.start_runs"

#: What an action was done to, for the admin log: an id and a name.
Subject = tuple[Any, Any]


class Route(NamedTuple):
    """A section's URL. `name` is also its view method. With a `permission` it is a POST action."""

    pattern: str
    name: str
    permission: str | None = None


class Section(admin.ModelAdmin):  # type: ignore[type-arg]
    """One tab of the dashboard. It has none of the admin's views, so no form can edit a row."""

    #: The URLs besides the section's list, which its `changelist` method serves.
    routes: ClassVar[list[Route]]

    def get_urls(self) -> list[URLPattern]:
        prefix = f"{self.opts.app_label}_{self.opts.model_name}"
        return [
            path(route.pattern, self._guarded(route), name=f"{prefix}_{route.name}")
            for route in [Route("", "changelist"), *self.routes]
        ]

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return tenancy().in_public() and request.user.has_perm(VIEW)

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission

    def url(self, name: str, *arguments: Any) -> str:
        """The URL of a route in any section, such as `workflowrun_change`."""
        return reverse(f"admin:fractor_django_{name}", None, arguments, None, self.admin_site.name)

    def page(self, request: HttpRequest, template: str, title: Any, **facts: Any) -> HttpResponse:
        request.current_app = self.admin_site.name
        admins = self.admin_site._registry.values()
        context = {
            **self.admin_site.each_context(request),
            "is_nav_sidebar_enabled": False,
            "section": self.opts,
            "tabs": [tab.opts for tab in admins if isinstance(tab, Section)],
            "title": title,
            "here": _here(request),
            # Showing messages uses them up, and a refresh in the background would lose them.
            "refreshing": "X-Fractor-Refresh" in request.headers,
            **facts,
        }
        return render(request, f"fractor_django/{template}.html", context)

    def gone(self, request: HttpRequest, title: str, why: str, item: Any = None) -> HttpResponse:
        """Render the page of something that is no more, to which an action may have returned."""
        response = self.page(request, "gone", title, why=why, item=item)
        response.status_code = 200 if item else 404
        return response

    def confirmation(
        self, request: HttpRequest, title: str, said: list[str], back: str = "", **facts: Any
    ) -> HttpResponse:
        """Render a question. It posts the form again, with its `token` as `confirmed`."""
        repeated = [
            (name, value)
            for name, values in request.POST.lists()
            for value in values
            if name not in ("csrfmiddlewaretoken", FIELD)
        ]
        facts.update(said=said, back=self.origin(request, back), repeated=repeated)
        return self.page(request, "confirm", title, **facts)

    def replay_letters(
        self,
        request: HttpRequest,
        batches: list[Any],
        subject: Subject,
        if_none: str,
        back: str = "",
    ) -> HttpResponse:
        """Replay querysets of letters. Say how many were and why others were not, or `if_none`."""
        replayed = Replayed()
        for letters in batches:
            replayed += replay_what_can_be(as_shown(request, letters))
        if not (count := replayed.count):
            return self.refused(request, replayed.why_not() or died_since(batches) or if_none, back)
        what = ngettext("Replayed %d dead letter.", "Replayed %d dead letters.", count) % count
        response = self.done(request, subject, what, back)
        if replayed.refusals:
            messages.warning(request, replayed.why_not())
        return response

    def done(
        self, request: HttpRequest, subject: Subject, what: str, back: str = ""
    ) -> HttpResponse:
        """Write an action to the admin log, and tell the user."""
        LogEntry.objects.create(
            user=request.user,  # type: ignore[misc]  # Only staff get this far.
            content_type=ContentType.objects.get_for_model(self.model, for_concrete_model=False),
            object_id=subject[0],
            object_repr=str(subject[1])[:200],
            action_flag=CHANGE,
            change_message=what,
        )
        messages.success(request, what)
        return HttpResponseRedirect(self.origin(request, back))

    def refused(self, request: HttpRequest, why: str, back: str = "") -> HttpResponse:
        """Tell the user that an action changed nothing."""
        messages.warning(request, why)
        return HttpResponseRedirect(self.origin(request, back))

    def origin(self, request: HttpRequest, default: str) -> str:
        """The page that an action was sent from, or else `default`, or else the section's list."""
        own_list = self.url(f"{self.opts.model_name}_changelist")
        return _local(request.POST.get("next")) or default or own_list

    def _guarded(self, route: Route) -> Callable[..., HttpResponse]:
        method = getattr(self, route.name)
        method = acts_once(method) if route.permission else method
        needed = [VIEW, route.permission] if route.permission else [VIEW]

        @sensitive_post_parameters()
        @wraps(method)
        def view(request: HttpRequest, **arguments: Any) -> HttpResponse:
            # The queue holds every tenant's work, which is not for one tenant's staff.
            if not (tenancy().in_public() and request.user.has_perms(needed)):
                raise PermissionDenied
            # Only pages run in a transaction, as an action on many rows commits in batches.
            with nullcontext() if route.permission else database().by_indexes():
                response: HttpResponse = method(request, **arguments)
            return response

        allowed = require_POST if route.permission else require_safe
        guarded = self.admin_site.admin_view(allowed(view))

        @sensitive_post_parameters()
        @wraps(guarded)
        def signed_in(request: HttpRequest, **arguments: Any) -> HttpResponse:
            if request.method != "POST" or self.admin_site.has_permission(request):
                return guarded(request, **arguments)
            # The admin would return to the action's own address, which has no page.
            messages.warning(request, _("You were signed out, so nothing was done."))
            login = reverse("admin:login", current_app=self.admin_site.name)
            return redirect_to_login(self.origin(request, ""), login)

        return outside_transactions(signed_in)


def as_shown(request: HttpRequest, letters: Any) -> Any:
    """Those of the letters that were dead when the page or the question was read."""
    shown_at = request.POST.get("confirmed", "yes")
    if shown_at == "yes":
        return letters
    return letters.filter(finished_at__lte=valid(forms.FloatField(), shown_at))


def died_since(batches: list[Any]) -> str:
    """Why an action has found no letter, if there are some that `as_shown` has left out."""
    if not any(letters.exists() for letters in batches):
        return ""
    return _("Nothing was done: what is dead now died after the page was read. Look at it first.")


def valid(field: forms.Field, text: Any) -> Any:
    """A posted value that no user types, cleaned by `field`."""
    try:
        return field.clean(text)
    except forms.ValidationError as error:
        raise BadRequest(error.messages[0]) from None


def _here(request: HttpRequest) -> str:
    """Where a page's actions return to: the page itself, unless it was opened with `next`."""
    if request.method == "POST":
        return _local(request.POST.get("next"))
    return _local(request.GET.get("next")) or request.get_full_path()


def _local(address: str | None) -> str:
    is_local = (
        address and address.startswith("/") and url_has_allowed_host_and_scheme(address, None)
    )
    return address if address and is_local else ""
