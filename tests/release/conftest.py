import pytest

from support import release


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    release.write_data(folder)
    return folder
