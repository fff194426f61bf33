"""The settings of `make serve`, whose work carries some context for the dashboard to show."""

from project.settings import *  # noqa: F403

FRACTOR = {"MIDDLEWARE": ["fractor_django.middleware.Locale"]}
