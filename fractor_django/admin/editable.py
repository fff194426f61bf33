"""A JSON value that a user can edit without seeing or losing its secrets."""

import json
from typing import Any

from django.utils.translation import gettext as _

from fractor_django.insights.masking import MASK, Secrets, dumped


class Editable:
    """A value whose secrets have numbered masks, so that they can be put back after an edit."""

    def __init__(self, text: str, secrets: Secrets) -> None:
        self.secrets = secrets.including(text)
        self._masked: dict[str, tuple[str, Any]] = {}
        self.text = dumped(self._hidden("", json.loads(text)), 2)
        self.has_secrets = bool(self._masked)

    def restore(self, edited: str) -> str:
        """Return JSON text with the secrets in it. Raise `ValueError` if `edited` is wrong."""
        return json.dumps(self._restored("", json.loads(edited)), allow_nan=False)

    def differs_from(self, edited: str) -> bool:
        """Whether `edited` is more than the same value in another layout."""
        try:
            return dumped(json.loads(edited), 2) != self.text
        except (ValueError, RecursionError):
            return True

    def _hidden(self, key: str, value: Any) -> Any:
        if self.secrets.hides(key, value):
            mask = f"{MASK}{len(self._masked) + 1}"
            self._masked[mask] = key, value
            return mask
        if isinstance(value, dict):
            return {name: self._hidden(name, part) for name, part in value.items()}
        return [self._hidden("", part) for part in value] if isinstance(value, list) else value

    def _restored(self, key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._restored(name, part) for name, part in value.items()}
        if isinstance(value, list):
            return [self._restored("", part) for part in value]
        if not (isinstance(value, str) and value.startswith(MASK)):
            return value
        own_key, secret = self._masked.get(value, (None, None))
        if own_key == key:
            return secret
        # A mask moved to another key would reveal its secret; a mistyped one would overwrite it.
        if own_key is not None or self.secrets.is_secret(key):
            raise ValueError(_("Leave a masked value as it is under its key, or type a new one."))
        return value
