"""With django-tenants, no job and no reader of a job sees another tenant's rows."""

import sys
from importlib.util import find_spec

import pytest
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connection

from fractor_django.integrations.configured import BROKER, TASKS_BACKEND
from fractor_django.models import WorkItem
from tests.sample import trace
from tests.sample.workers.leaving import sql

BACKPORT = [] if find_spec("django.tasks") else ["django_tasks"]
SHARED_APPS = ["django_tenants", *settings.INSTALLED_APPS, *BACKPORT, "tests.sample.tenanted"]
MULTI_TYPE = {
    "HAS_MULTI_TYPE_TENANTS": True,
    "MULTI_TYPE_DATABASE_FIELD": "type",
    "TENANT_TYPES": {
        "public": {"APPS": SHARED_APPS, "URLCONF": "tests.sample.tenanted.urls"},
        "shop": {"APPS": ["tests.sample"], "URLCONF": "tests.sample.tenanted.urls"},
    },
}


@pytest.fixture
def project(postgresql_only, transactional_db, topic):
    """The settings of a project on django-tenants, less its databases."""
    yield {
        "TOPIC": topic,
        "DATABASE_ROUTERS": ["django_tenants.routers.TenantSyncRouter"],
        "INSTALLED_APPS": SHARED_APPS,
        "SHARED_APPS": SHARED_APPS,
        "TENANT_APPS": ["tests.sample"],
        "TENANT_MODEL": "tenanted.Client",
        "TENANT_DOMAIN_MODEL": "tenanted.Domain",
        "MIDDLEWARE": ["django_tenants.middleware.TenantMainMiddleware", *settings.MIDDLEWARE],
        "SHOW_PUBLIC_IF_NO_TENANT_FOUND": True,
        "ALLOWED_HOSTS": [".test"],
        "ROOT_URLCONF": "tests.sample.tenanted.urls",
        "Q_CLUSTER": {**settings.Q_CLUSTER, "broker_class": BROKER},
        "TASKS": {"default": {"BACKEND": TASKS_BACKEND}},
    }
    sql("DROP SCHEMA IF EXISTS acme, globex, initech, no_row, no_schema CASCADE")
    sql("DROP TABLE IF EXISTS tenanted_domain, tenanted_client")


@pytest.mark.parametrize(
    ("runner", "options", "overrides", "scenarios"),
    [
        ("supervisor", {"pool": {"min_size": 1, "max_size": 8}}, MULTI_TYPE, 15),
        ("drain", {}, {}, 15),
        ("drain in a transaction", {}, {}, 11),
    ],
    ids=["supervisor", "drain", "drain in a transaction"],
)
def test_work_keeps_to_its_tenant(project, start, topic, runner, options, overrides, scenarios):
    database = connection.settings_dict | {"ENGINE": "django_tenants.postgresql_backend"}
    command = start(
        *("shell", "--no-imports", "-c"),
        "from tests.integration.middleware.tenant_scenarios import main; main()",
        RUNNER=runner,
        DATABASES={"default": database | {"OPTIONS": options}, "replica": database},
        TENANT_LIMIT_SET_CALLS=runner != "drain",
        **project,
        **overrides,
    )
    assert command.wait(100) == 0, command.output
    assert len(trace.notes(f"{topic}.passed")) == scenarios


def test_another_project_imports_none_of_it_and_cannot_select_by_tenant():
    with pytest.raises(ImproperlyConfigured, match="django-tenants"):
        WorkItem.objects.for_tenant("acme")
    assert not {"django_tenants", "fractor_django.middleware.tenants"} & sys.modules.keys()
