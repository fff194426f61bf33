"""Forms that hold what a person types to the rules of the import."""

from dataclasses import replace
from datetime import date
from typing import Any

from django import forms
from django.utils.timezone import localdate

from .dates import DateOrder
from .header import COLUMNS
from .models import Customer
from .records import Place, Row
from .rules import faults
from .tidying import tidy, trim


class RowForm(forms.Form):
    """The correction of a row that was set aside. `corrected` is the row once it is valid."""

    corrected: Row

    def __init__(self, row: Row, as_of: date | None, order: DateOrder | None, data: Any) -> None:
        super().__init__(data, initial=vars(row))
        self.row, self.as_of, self.order = row, as_of, order
        for column in COLUMNS:
            self.fields[column] = forms.CharField(required=False)

    def clean(self) -> None:
        if not self.errors:
            self.corrected = tidy(Row(self.row.place, **self.cleaned_data), self.order)
            for column, reason in faults(self.corrected, self.as_of or localdate(), self.order):
                self.add_error(column, reason)


class CustomerForm(forms.ModelForm):  # type: ignore[type-arg]
    """A customer in the admin. Its name keeps the case that was typed, so that IBM can stay so."""

    # The column's width is that of the digits alone.
    phone = forms.CharField(required=False)
    # Django's own formats would take 03/04/2024 as month first.
    signup_date = forms.CharField(help_text="As YYYY-MM-DD.")

    class Meta:
        model = Customer
        fields = COLUMNS

    def clean(self) -> None:
        super().clean()
        typed = {column: str(value) for column, value in self.cleaned_data.items()}
        row = replace(tidy(Row(Place("", 0, 0), **typed)), name=trim(typed.get("name", "")))  # type: ignore[arg-type]
        self.cleaned_data |= {column: getattr(row, column) for column in typed.keys() - {"id"}}
        for column, reason in faults(row, localdate()):
            # Any other column is read-only, or has its field's own error.
            if column in typed:
                self.add_error(column, reason)
