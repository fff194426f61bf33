"""The dashboard's Limits and tenants section: each key's use, and what holds work back."""

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from fractor_django.insights import keys
from fractor_django.insights.masking import secrets_of_items
from fractor_django.insights.status import stalls_of
from fractor_django.store.backends.connect import database, transact
from fractor_django.store.limits import breakers
from fractor_django.store.limits.order import MOST_COUNTED

from .filters import KeyFilter
from .section import OPERATE, Route, Section

KEYS = 25
BREAKERS = STALLS = 10


class LimitSection(Section):
    """The Limits and tenants tab, where a breaker can be reset."""

    routes = [Route("reset/", "reset", OPERATE)]

    def changelist(self, request: HttpRequest) -> HttpResponse:
        db, form = database(), KeyFilter(request.GET)
        given = form.cleaned_data if form.is_valid() else {}
        text = given.get("q", "")
        tripped, stalls = breakers.tripped(db, BREAKERS + 1), stalls_of(db, STALLS + 1)
        secrets = secrets_of_items([stall.item_id for stall in stalls])
        limits = keys.limit_page(text, given.get("cursor") or 0, KEYS)
        # A key that is in both lists is read once, so that the two cannot disagree.
        listed = {row.handle: row for row in limits.rows}
        others = [key for key in tripped[:BREAKERS] if keys.handle_of(key) not in listed]
        listed |= {row.handle: row for row in keys.limit_rows(others)}
        rows = [listed[keys.handle_of(key)] for key in tripped[:BREAKERS]]
        return self.page(
            request,
            "limits",
            _("Limits and tenants"),
            filter=form,
            breakers=[row for row in rows if row.tripped],
            more_breakers=len(tripped) > BREAKERS,
            stalls=[
                (each, secrets[each.item_id].text(each.key), each.behind >= MOST_COUNTED)
                for each in stalls[:STALLS]
            ],
            more_stalls=len(stalls) > STALLS,
            limits=limits,
            tenants=keys.tenant_page(text, given.get("tenants") or 0, KEYS),
            reach=keys.REACH,
        )

    def reset(self, request: HttpRequest) -> HttpResponse:
        db, handle = database(), request.POST.get("breaker")
        key = next((each for each in breakers.tripped(db) if keys.handle_of(each) == handle), None)
        with db.by_indexes():
            rows = keys.limit_rows([key] if key else [])
        if not (key and transact(lambda db: breakers.reset(db, key))):
            return self.refused(request, _("That breaker has closed already."))
        what = _("Closed the breaker of “%s”. Further failures will open it again.")
        return self.done(request, (handle, _("Limit “%s”") % rows[0].shown), what % rows[0].shown)
