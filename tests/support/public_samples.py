"""Other people's files, which stay outside the repository. Their tests skip without them."""

from pathlib import Path

import pytest

SHARED = Path(__file__).parents[3] / "shared"
SAMPLES = SHARED / "samples"
ABSENT = "the public sample files are absent"
needs_samples = pytest.mark.skipif(not SAMPLES.exists(), reason=ABSENT)
