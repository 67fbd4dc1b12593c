"""When a compile lets Python's cycle collector run."""

import gc
import weakref

import pytest

from variform.compiler.collection import (
    collect_aged,
    collecting_afterwards,
    collecting_rarely,
    not_collecting,
)


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture(autouse=True)
def usual_settings():
    before = gc.get_threshold()
    gc.set_threshold(700, 10, 10)
    yield
    gc.set_threshold(*before)
    gc.enable()


def test_a_task_leaves_no_garbage():
    @collecting_afterwards()
    def task():
        return weakref.ref(Cycle())

    assert task()() is None


def test_what_skipped_its_first_look_is_freed_in_the_end():
    with not_collecting():
        references = [weakref.ref(Cycle()) for _ in range(50_000)]
    gc.collect(1)
    assert references[0]() is not None
    collect_aged()
    assert references[0]() is None


def test_what_an_application_froze_stays_frozen():
    gc.freeze()
    with not_collecting():
        kept = [Cycle() for _ in range(50_000)]
    frozen = gc.get_freeze_count()
    gc.unfreeze()
    assert frozen and kept


@pytest.mark.parametrize("policy", [collecting_rarely, collecting_afterwards, not_collecting])
@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_application_gets_its_settings_back(policy, is_enabled):
    if not is_enabled:
        gc.disable()
    with pytest.raises(KeyError), policy(), policy():
        raise KeyError
    assert (gc.get_threshold(), gc.isenabled()) == ((700, 10, 10), is_enabled)
