import pytest
from runtime.postgres import running_postgres


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as running:
        yield running


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request):
    return "sqlite:///store.db" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
