"""Shows the imported customers in the admin."""

import re
from contextlib import suppress
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from .forms import CustomerForm
from .models import Customer
from .phones import read_phone
from .rules import is_id


@admin.register(Customer)
class CustomerAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    """Customers, which are edited under the rules of the import."""

    form = CustomerForm
    list_display = ["id", "name", "email", "phone", "signup_date", "country"]
    search_fields = ["name", "email"]
    search_help_text = "By id, name, e-mail or phone."
    ordering = ["id"]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        # Saving under another primary key would make a copy.
        return ["id"] if obj else []

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Customer], search_term: str
    ) -> tuple[QuerySet[Customer], bool]:
        found, may_repeat = super().get_search_results(request, queryset, search_term)
        term = search_term.strip()
        if is_id(term):
            found |= queryset.filter(id=int(term))
        # A phone is stored as its digits, and may be sought whole or in part.
        digits = re.sub(r"[ ()+./-]", "", term)
        with suppress(ValueError):
            digits = read_phone(term)
        if digits.isdecimal():
            found |= queryset.filter(phone__contains=digits)
        return found, may_repeat
