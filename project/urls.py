"""The demo site's pages, the admin with its dashboard, and the endpoints for machines."""

from django.contrib import admin
from django.urls import include, path

from .showcase import views

urlpatterns = [
    path("", views.upload, name="upload"),
    path("imports/<int:pk>/", views.progress, name="import"),
    path("imports/<int:pk>/rows/<int:letter_id>/", views.correct, name="correct"),
    path("admin/", admin.site.urls),
    path("fractor/", include("fractor_django.urls")),
]
