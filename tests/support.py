"""What several test files share."""

from pathlib import Path

import pytest

import nimbert

ROOT = Path(__file__).parent.parent
DATA = ROOT.parent / "shared" / "data"

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are not beside the checkout")


def load_published(name, **options):
    try:
        return nimbert.load(name, **options)
    except nimbert.NimbertError as error:
        if "hub" not in str(error):
            raise
        pytest.skip(str(error))
