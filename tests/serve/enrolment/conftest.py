import pytest
from fastapi.testclient import TestClient
from serve.enrolling import KEY, Person, make_adapter, use_stand_in

from voicefit.serve.app import create_app
from voicefit.serve.enrolment import EnrolmentOptions


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def serving(tiny_base, store, monkeypatch):
    use_stand_in(monkeypatch)

    def client(**options):
        app = create_app(tiny_base(), store, key=KEY, enrolment=EnrolmentOptions(**options))
        return TestClient(app, base_url="http://localhost")

    return client


@pytest.fixture
def http(serving):
    with serving() as client:
        yield client


@pytest.fixture
def first(http, store):
    return Person.enrol(http, store, "first")


@pytest.fixture(scope="module")
def adapters(tiny_base, tmp_path_factory):
    return [make_adapter(tiny_base(), tmp_path_factory.mktemp("adapter") / "a", seed) for seed in range(3)]
