"""The form that uploads a file of customers."""

from typing import Any

from django import forms
from django.core.validators import FileExtensionValidator

LARGEST_MB = 200
ENCODINGS = {
    "": "UTF-8",
    "cp1252": "Windows-1252 (Western European)",
    "cp1250": "Windows-1250 (Central European)",
    "cp1251": "Windows-1251 (Cyrillic)",
    "cp1253": "Windows-1253 (Greek)",
    "cp1254": "Windows-1254 (Turkish)",
    "cp1255": "Windows-1255 (Hebrew)",
    "cp1256": "Windows-1256 (Arabic)",
    "cp1257": "Windows-1257 (Baltic)",
    "iso8859-2": "ISO 8859-2 (Central European)",
    "iso8859-15": "ISO 8859-15 (Western European)",
    "mac_roman": "Mac Roman",
    "cp850": "MS-DOS 850",
    "utf-16": "UTF-16 (Unicode text)",
    "cp932": "Shift JIS (Japanese)",
    "gb18030": "GB 18030 (Simplified Chinese)",
    "cp950": "Big5 (Traditional Chinese)",
    "cp949": "EUC-KR (Korean)",
}
DATE_ORDERS = {
    "": "As the file's other dates show",
    "dmy": "Day first: 03/04 is 3 April",
    "mdy": "Month first: 03/04 is March 4",
}


class UploadForm(forms.Form):
    """One CSV file, and how to read it."""

    file = forms.FileField(
        label="CSV file",
        max_length=100,
        validators=[FileExtensionValidator(["csv"])],
        widget=forms.FileInput({"accept": ".csv"}),
    )
    encoding = forms.TypedChoiceField(choices=ENCODINGS, required=False, empty_value=None)
    date_order = forms.TypedChoiceField(choices=DATE_ORDERS, required=False, empty_value=None)

    def clean_file(self) -> Any:
        if self.cleaned_data["file"].size > LARGEST_MB * 2**20:
            raise forms.ValidationError(f"The file is larger than {LARGEST_MB} MB.")
        if len(self.cleaned_data["file"].name.encode()) > 255:
            raise forms.ValidationError("The file's name is too long to store. Shorten it.")
        return self.cleaned_data["file"]
