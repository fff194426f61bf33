from tests.integration.admin.conftest import staff  # noqa: F401
from tests.unit.customers.conftest import save  # noqa: F401
