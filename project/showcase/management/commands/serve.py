"""Serves the demo site on loopback, with a supervisor and something for it to do."""

import secrets
import signal
import subprocess
import sys
import threading
from argparse import ArgumentParser
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandError
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.core.wsgi import get_wsgi_application
from django.urls import reverse

from project.showcase.traffic import trade

HOST = "127.0.0.1"
USERNAME = "admin"


class _QuietHandler(WSGIRequestHandler):
    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Live pages ask every two seconds, which would scroll the password out of sight."""


class Command(BaseCommand):
    help = "Serves the demo site and runs a supervisor, until Ctrl-C."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--port", type=int, default=8000, help="0 picks a free one.")

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            server = ThreadedWSGIServer((HOST, options["port"]), _QuietHandler)
        except (OSError, OverflowError) as error:
            raise CommandError(
                f"Cannot listen on port {options['port']}: {error}. Choose another, as in "
                "`make serve PORT=8001`."
            ) from None
        call_command("migrate", verbosity=0)
        server.set_app(get_wsgi_application())
        site = f"http://{HOST}:{server.server_port}"
        self.stdout.write(
            f"Dashboard:  {site}{reverse('admin:fractor_django_overview_changelist')}"
        )
        self.stdout.write(f"CSV upload: {site}{reverse('upload')}")
        log = settings.DATA_DIR / "supervisor.log"
        self.stdout.write(f"Log:        {log}")
        self.stdout.write(_admin_account())
        self.stdout.flush()

        for ending in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(ending, signal.default_int_handler)
        stopping = threading.Event()
        manage = [sys.executable, str(settings.BASE_DIR / "manage.py")]
        with log.open("w") as output:
            # In a group of its own, or Ctrl-C would reach it twice, which stops it at once.
            supervisor = subprocess.Popen(
                [*manage, "fractor_worker", "--processes=2", "--threads=4"],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
            )
        try:
            threading.Thread(target=trade, args=[stopping], daemon=True).start()
            with server, suppress(KeyboardInterrupt):
                server.serve_forever()
        finally:
            stopping.set()
            supervisor.terminate()
            supervisor.wait()


def _admin_account() -> str:
    if User.objects.filter(username=USERNAME).exists():
        return f"Sign in as {USERNAME}. For a new password: manage.py changepassword {USERNAME}"
    password = secrets.token_urlsafe(12)
    User.objects.create_superuser(USERNAME, password=password)
    return f"Sign in as {USERNAME} with the password {password} (it is shown only this once)"
