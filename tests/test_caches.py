import platformdirs
import pytest

from variform.caches import cache_folder


@pytest.mark.parametrize("stated", [None, "", "/somewhere/else"])
def test_the_folder_is_where_the_system_keeps_caches(monkeypatch, stated):
    monkeypatch.delenv("VARIFORM_CACHE", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    if stated is not None:
        monkeypatch.setenv("XDG_CACHE_HOME", stated)
    assert cache_folder() == platformdirs.user_cache_path("variform")
