"""The imported customers."""

from django.db import models

#: The most characters that each text column takes.
WIDTHS = {"name": 200, "email": 254, "phone": 20, "country": 60}


class Customer(models.Model):
    """A customer, under the id that its file gives it."""

    id = models.BigIntegerField(primary_key=True)
    name = models.CharField(max_length=WIDTHS["name"])
    email = models.EmailField(max_length=WIDTHS["email"])
    phone = models.CharField(max_length=WIDTHS["phone"], blank=True)
    signup_date = models.DateField()
    country = models.CharField(max_length=WIDTHS["country"], blank=True)

    def __str__(self) -> str:
        return self.name


class Origin(models.Model):
    """The row that a customer was last written from. Only a later row may replace it."""

    # Both rows are written in one transaction. A constraint would cost a look-up for each.
    customer = models.OneToOneField(Customer, models.CASCADE, primary_key=True, db_constraint=False)
    run_id = models.BigIntegerField()
    file_number = models.IntegerField()
    line = models.BigIntegerField()

    def __str__(self) -> str:
        return f"run {self.run_id}, file {self.file_number}, line {self.line}"


class Superseded(models.Model):
    """A valid row that gave way to a later one with its id, and so does not count as loaded."""

    run_id = models.BigIntegerField()
    file_number = models.IntegerField()
    line = models.BigIntegerField()
    customer_id = models.BigIntegerField()

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(
                name="customers_superseded_once", fields=["run_id", "file_number", "line"]
            )
        ]

    def __str__(self) -> str:
        return f"customer {self.customer_id} of run {self.run_id}"
