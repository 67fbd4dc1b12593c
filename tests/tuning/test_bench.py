import threading
import time

from variform.tuning.bench import _machine_lock


def test_a_tuner_that_waits_has_the_next_turn(tmp_path, monkeypatch):
    monkeypatch.setenv("VARIFORM_CACHE", str(tmp_path / "new"))
    turns = []

    def take_turn(name):
        with _machine_lock():
            turns.append(name)

    other = threading.Thread(target=take_turn, args=["other"])
    with _machine_lock():
        other.start()
        time.sleep(0.5)
        turns.append("own")
    take_turn("own")
    other.join()
    assert turns == ["own", "other", "own"]


def test_a_cache_that_cannot_be_written_does_not_stop_a_timing(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("VARIFORM_CACHE", str(tmp_path / "file/below"))
    with _machine_lock():
        assert [path.name for path in tmp_path.iterdir()] == ["file"]
