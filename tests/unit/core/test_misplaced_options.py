import pytest

from fractor_django import Worker
from fractor_django.core.misspelt_options import ignored_on_worker


@pytest.mark.parametrize(
    ("name", "fix"), [("debounce", "enqueue(input, unique_key="), ("ordered", "Limit(key, ordered")]
)
def test_an_option_of_an_enqueue_or_a_limit_is_warned_of_on_a_worker(name, fix):
    [warning] = ignored_on_worker(type("Post", (Worker,), {name: 5, "process": lambda s, w: None}))
    assert warning.startswith(f"Post.{name} is not an option") and fix in warning


def test_a_worker_may_use_such_a_name_itself():
    class Post(Worker):
        ordered = True

        def debounce(self): ...

        def process(self, work):
            return self.ordered

    assert ignored_on_worker(Post) == []
