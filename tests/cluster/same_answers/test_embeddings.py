import pytest

from tests.client.test_embeddings import *  # noqa: F403

pytestmark = pytest.mark.long
