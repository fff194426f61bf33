from datetime import timedelta

import pytest

from fractor_django.models import WorkItem
from tests.sample.workflows.debounced import Reindex, ReindexFlow

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize("expires", [1, 3, timedelta(seconds=2)])
def test_work_that_would_expire_in_its_debounce_is_refused(expires):
    options = {"unique_key": "page", "debounce": 3, "expires": expires}
    with pytest.raises(ValueError, match="expire in its debounce of 3 s"):
        Reindex.enqueue(("page", 1), **options)
    with pytest.raises(ValueError, match="never run"):
        ReindexFlow(topic="page", n=1).enqueue(**options)
    assert not WorkItem.objects.exists()


def test_a_max_delay_that_comes_before_the_expiry_is_enough():
    item = Reindex.enqueue(("page", 1), unique_key="page", debounce=600, max_delay=5, expires=60)
    assert item.due_at < item.expires_at
