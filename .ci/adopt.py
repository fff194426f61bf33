"""Follows the README's "Quick start" in the current folder, and checks the outcome."""

import os
import re
import subprocess
import sys
from importlib import import_module, invalidate_caches
from pathlib import Path
from urllib.parse import urlsplit

HEADING = "## Quick start\n"


def shell(script: str) -> None:
    """Runs it, and checks that it prints what its comments say."""
    done = subprocess.run(["bash", "-euc", script], stdout=subprocess.PIPE, text=True)
    print(done.stdout, end="", flush=True)
    done.check_returncode()
    for line in re.findall(r"# prints: (.*)", script):
        assert line in done.stdout.splitlines(), f"It did not print {line}"


def follow(section: str) -> None:
    """A shell block is run. A Python block is added to the file that its first line names."""
    (_, first), *blocks = re.findall(r"^```(\w+)\n(.*?)^```", section, re.MULTILINE | re.DOTALL)
    # The README starts from a project, and here only its install brings the Django to make one.
    install, rest = first.split("\n", 1)
    shell("\n".join([install, find(r"`(django-admin startproject [^`]+)`", section), rest]))
    for language, code in blocks:
        if language == "python":
            with Path(find(r"\A# (\S+)", code)).open("a") as file:
                file.write(code)
        else:
            shell(code)


def verify(dashboard: str) -> None:
    invalidate_caches()
    sys.path.insert(0, os.getcwd())
    os.environ["DJANGO_SETTINGS_MODULE"] = "mysite.settings"
    import_module("django").setup()
    from django.contrib.auth.models import User
    from django.contrib.staticfiles import finders
    from django.test import Client
    from django.urls import reverse

    import fractor_django
    from fractor_django.models import WorkflowRun, WorkItem

    assert Path(fractor_django.__file__).is_relative_to(sys.prefix), fractor_django.__file__
    assert WorkItem.objects.get(name="shop.greet").state == "succeeded"
    run = WorkflowRun.objects.get()
    words = sum(len(Path(path).read_text().split()) for path in run.arguments.paths)
    assert (run.state, run.output["total"]) == ("succeeded", words), run.state
    client = Client(headers={"host": "127.0.0.1"})
    client.force_login(User.objects.create_superuser("admin"))
    for path in (dashboard, reverse("admin:fractor_django_workflowrun_change", args=[run.pk])):
        response = client.get(path)
        assert response.status_code == 200, (path, response.status_code)
        assets = re.findall(r'"/static/([^"?#]+)', response.text)
        assert any(asset.startswith("fractor_django/") for asset in assets), (path, assets)
        assert all(map(finders.find, assets)), (path, assets)
    assert "WordCount" in response.text


def find(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    assert found, f"The README lacks {pattern}"
    return found[1]


if __name__ == "__main__":
    section = Path(sys.argv[1]).read_text().split(HEADING)[1].split("\n## ")[0]
    follow(section)
    verify(urlsplit(find(r"<(http://127[^>]+)>", section)).path)
