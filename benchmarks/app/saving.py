"""The job that loads a model and saves it, for every system that runs Django."""

from datetime import date

from benchmarks.ledger import mark
from project.customers.models import Customer

SAVED = "Saved"


def save_customer(number: int) -> int:
    """The body of the job: one read, and one write with its commit."""
    customer = Customer.objects.get(pk=mark(number))
    customer.name = SAVED
    customer.save()
    return number


def add_customers(numbers: range) -> None:
    """Make a customer for each job."""
    Customer.objects.bulk_create(Customer(n, signup_date=date(2024, 1, 1)) for n in numbers)


def saved_customers() -> int:
    """How many the jobs have saved."""
    return Customer.objects.filter(name=SAVED).count()
