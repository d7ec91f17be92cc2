import configparser
import re

from tests.support import REPOSITORY

SETUP = configparser.ConfigParser()
SETUP.read(REPOSITORY / "setup.cfg")


def test_no_upper_pin_blocks_other_libraries():
    """Lightning itself needs the one on jsonargparse."""
    assert re.findall(r"^([\w-]+).*(?:<|==|~=)", SETUP["options"]["install_requires"], re.MULTILINE) == ["jsonargparse"]


def test_every_package_goes_into_the_wheel():
    found = {".".join(path.parent.relative_to(REPOSITORY).parts) for path in REPOSITORY.glob("lit_adv/**/*.py")}
    assert set(SETUP["options"]["packages"].split()) == found | {"lit_adv.configs"}
