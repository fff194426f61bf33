from tests.racing import raced_db, racers  # noqa: F401
