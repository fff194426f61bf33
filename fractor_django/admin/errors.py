"""The dashboard's Errors section: the report, and the page of one group of errors."""

from collections import Counter

from django.http import Http404, HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from fractor_django.core.errors.counts import error_rate
from fractor_django.insights.attempts import job_metrics
from fractor_django.insights.errors import error_group, error_summary
from fractor_django.insights.masking import secrets_of_items
from fractor_django.models import DeadLetter, Failure, WorkItem
from fractor_django.store.backends.connect import database

from .charts import Chart, chosen_window
from .failures import mask_messages, masked_failure
from .item_rows import listed_items
from .section import REPLAY, Route, Section

GROUPS = 20
SPLIT = 8
EXAMPLES = 10


class ErrorSection(Section):
    """The Errors tab, whose rows are groups of failures with one fingerprint."""

    routes = [
        Route("<slug:fingerprint>/", "change"),
        Route("<slug:fingerprint>/replay/", "replay", REPLAY),
    ]

    def changelist(self, request: HttpRequest) -> HttpResponse:
        window, switch = chosen_window(request, "24h")
        cursor = request.GET.get("cursor", "")
        skip = int(cursor) if cursor.isdecimal() and len(cursor) < 10 else 0
        read_at = repr(database().now())
        errors, jobs = error_summary(window, GROUPS, skip), job_metrics(window)
        attempts, counts = sum(job.attempts for job in jobs), errors.counts
        secrets, by_code = mask_messages(errors.samples), Counter[str]()
        for code, count in counts.by_code.items():
            by_code[secrets.text(code)] += count
        splits = {
            _("By category"): (counts.by_category, True),
            _("By severity"): (counts.by_severity, True),
            _("By code"): (by_code, False),
            _("By job"): (counts.by_job, False),
        }
        return self.page(
            request,
            "errors",
            _("Errors"),
            **switch,
            errors=errors,
            read_at=read_at,
            next_cursor=skip + GROUPS if skip + GROUPS < errors.group_count else None,
            skipped=skip,
            jobs=jobs,
            attempts=attempts,
            error_rate=error_rate(counts.total, attempts),
            critical=counts.by_severity["critical"],
            splits=[
                (title, split.most_common(SPLIT), max(0, len(split) - SPLIT), translated)
                for title, (split, translated) in splits.items()
            ],
        )

    def change(self, request: HttpRequest, fingerprint: str) -> HttpResponse:
        window, switch = chosen_window(request, "24h")
        read_at, group = repr(database().now()), error_group(window, fingerprint)
        if group is None:
            raise Http404(_("There is no such error group."))
        # With `=` in place of a range, PostgreSQL would scan the primary key for a rare group.
        newest = Failure.objects.filter(fingerprint__range=(fingerprint, fingerprint))
        ids = newest.order_by("-fingerprint", "-id").values_list("item_id", flat=True)[:EXAMPLES]
        context = None
        if sample := group.sample:
            context = masked_failure(sample, secrets_of_items([sample.item_id])[sample.item_id])[1]
        return self.page(
            request,
            "error_group",
            (sample and sample.error_class) or group.name,
            **switch,
            group=group,
            uncounted=sample and not group.count and sample.created_at.timestamp() >= window.start,
            read_at=read_at,
            chart=Chart(window, group.series),
            error_context=context,
            items=listed_items(WorkItem.objects.filter(id__in=list(ids)).order_by("-id")),
        )

    def replay(self, request: HttpRequest, fingerprint: str) -> HttpResponse:
        failures = Failure.objects.filter(fingerprint=fingerprint)
        name = failures.values_list("name", flat=True)[:1]
        letters = DeadLetter.objects.filter(name__in=name, last_failure__fingerprint=fingerprint)
        subject = fingerprint, _("Errors of %s") % "".join(name)
        if_none = _("This group has no dead letters to replay.")
        return self.replay_letters(request, [letters], subject, if_none)
