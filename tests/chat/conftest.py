import pytest
from support.models import SMOLLM2

import framework


@pytest.fixture(scope="session")
def tokenizer():
    return framework.load_tokenizer(SMOLLM2)
