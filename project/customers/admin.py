"""Shows the imported customers in the admin."""

from django.contrib import admin

from .models import Customer

admin.site.register(
    Customer,
    list_display=["id", "name", "email", "phone", "signup_date", "country"],
    search_fields=["name", "email"],
    ordering=["id"],
)
