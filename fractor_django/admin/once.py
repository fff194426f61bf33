"""Makes a form act once, however often a double click or a reload sends it."""

import json
import time
from collections.abc import Callable
from functools import wraps
from hashlib import sha256
from typing import Any

from django.contrib import messages
from django.core.exceptions import BadRequest, PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _

from fractor_django.store import submissions
from fractor_django.store.backends.connect import database

#: The hidden field that the template tag `{% once %}` fills with a new token on each page.
FIELD = "once"
PATIENCE_SECONDS = 20.0
_POLL_SECONDS = 0.05

View = Callable[..., HttpResponse]


def acts_once(view: View) -> View:
    """Decorate a view that redirects once it has acted. A repeat gets the first one's answer.

    Any other response, such as a form with errors, means that nothing was done.
    """

    @wraps(view)
    def guarded(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if not request.POST.get(FIELD):
            return view(request, *args, **kwargs)
        db, key, deadline = database(), _key_of(request), time.monotonic() + PATIENCE_SECONDS
        while not submissions.take(db, key):
            while (answer := submissions.answer_of(db, key)) == "":
                if time.monotonic() > deadline:
                    return _unanswered()
                time.sleep(_POLL_SECONDS)
            if answer:
                return _repeated(request, *json.loads(answer))
        earlier = len(_pending_messages(request))
        # After any other error the key stays taken, as the view may have acted before it raised.
        try:
            response = view(request, *args, **kwargs)
        except (BadRequest, Http404, PermissionDenied):
            submissions.give_back(db, key)
            raise
        if isinstance(response, HttpResponseRedirect):
            said = _pending_messages(request)[earlier:]
            submissions.save_answer(db, key, json.dumps([response.url, said]))
        else:
            submissions.give_back(db, key)
        return response

    return guarded


def _key_of(request: HttpRequest) -> str:
    """A page's token stands for one act with each button and each set of values."""
    fields = sorted(each for each in request.POST.lists() if each[0] != "csrfmiddlewaretoken")
    files = sha256()
    for _name, uploads in sorted(request.FILES.lists()):
        for upload in uploads:
            for chunk in upload.chunks():
                files.update(chunk)
            upload.seek(0)
    facts = [str(request.user.pk), request.get_full_path(), fields, files.hexdigest()]
    # Keyed, as the fields may hold a secret that a plain hash would let be guessed.
    return salted_hmac(__name__, json.dumps(facts), algorithm="sha256").hexdigest()


def _pending_messages(request: HttpRequest) -> list[tuple[int, str]]:
    """The messages that the next page will show. Reading them here does not use them up."""
    storage: Any = messages.get_messages(request)
    pending = [(message.level, str(message)) for message in storage]
    if pending:
        storage.used = False
    return pending


def _repeated(request: HttpRequest, location: str, said: list[tuple[int, str]]) -> HttpResponse:
    # A browser drops the first response of a double click, and the cookie of messages with it.
    pending = _pending_messages(request)
    for level, text in said:
        if (level, text) not in pending:
            messages.add_message(request, level, text)
    return HttpResponseRedirect(location)


def _unanswered() -> HttpResponse:
    text = _(
        "This form was sent before, and that request is still at work or was cut short. It has "
        "not been done a second time. Go back, reload the page, and see what has happened."
    )
    return HttpResponse(text, status=409, content_type="text/plain; charset=utf-8")
