import json

import installer
import pytest
import rattler
from installer import InstallError, conda_environment, installing


@pytest.fixture(autouse=True)
def own_tools(tmp_path, monkeypatch):
    monkeypatch.setattr(installer, "TOOLS", tmp_path / "tools")
    monkeypatch.setattr(installer, "_failures", {})


def test_a_package_that_the_channel_lacks_is_named(tmp_path, monkeypatch):
    for platform in (str(rattler.Subdir.current()), "noarch"):
        (folder := tmp_path / "channel" / platform).mkdir(parents=True)
        (folder / "repodata.json").write_text(json.dumps({"packages": {}}))
    monkeypatch.setattr(installer, "_CHANNELS", [(tmp_path / "channel").as_uri()])
    with pytest.raises(InstallError, match="cannot install openjdk=11"):
        conda_environment("java", "openjdk=11")


def test_an_install_that_was_cut_short_is_begun_again():
    def cut_short():
        with installing("tool"):
            (installer.TOOLS / "tool").mkdir()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cut_short()
    with installing("tool") as missing:
        assert (missing, (installer.TOOLS / "tool").exists()) == (True, False)
    with installing("tool") as missing:
        assert not missing
