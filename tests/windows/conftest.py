import pytest


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    """Return an empty directory, which child processes use as the system's temporary directory."""
    (directory := tmp_path / "témp files").mkdir()
    for name in ("TMPDIR", "TEMP", "TMP"):
        monkeypatch.setenv(name, str(directory))
    return directory
