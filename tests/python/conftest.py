import pytest

import clipshift
from clipshift.service.worker import models


@pytest.fixture(scope="module", params=["connect", "local"])
def shift(request, backbone):
    """Every test that takes it runs against a server, and against an engine in this process."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setattr(models, "shared_backbone", lambda *_: backbone)
        if request.param == "connect":
            opened = clipshift.connect(request.getfixturevalue("client").url)
        else:
            opened = clipshift.local("ViT-B-32")
        with opened:
            yield opened
