"""Spending a budget: handing batches of trials to machines, and closing in time."""

import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import cycle
from queue import SimpleQueue
from typing import Any

from variform.compiler.workers import wait_for
from variform.errors import DeviceError, Error
from variform.transforms.schedule.choices import Choices
from variform.tuning.bench import Batch, DeviceInfo, Survey
from variform.tuning.campaign import Campaign
from variform.tuning.database import Trial
from variform.tuning.fleet import Station, StationLost
from variform.tuning.study import Study

# Every study counts as having had this much time, so that the small ones wait their turn.
_HEAD_START_SECONDS = 0.5
_HINTS = 5


class Session:
    """`changed` is called whenever there is progress to show."""

    def __init__(self, stations: Mapping[Station, Survey], changed: Callable[[], None]) -> None:
        self.campaigns: list[Campaign] = []
        self._stations = dict(stations)
        self._changed = changed
        self._lock = threading.RLock()

    def run_on(self, device: DeviceInfo, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._on_any(device, lambda station: station.run(function, *arguments))

    def search(self, end: float) -> None:
        """Runs trials, one at a time on each machine, until only the time to close is left."""
        machines: dict[str, list[Station]] = {}
        for station, survey in self._stations.items():
            machines.setdefault(survey.host, []).append(station)
        finished: SimpleQueue[Future[None]] = SimpleQueue()
        with ThreadPoolExecutor(len(machines)) as pool:
            try:
                for stations in machines.values():
                    pool.submit(self._drive, end, stations).add_done_callback(finished.put)
                for _ in machines:
                    wait_for(finished).result()
            except BaseException:
                for station in list(self._stations):
                    station.close()
                raise

    def rerun(self, study: Study) -> None:
        """Names the study's winner, if a finalist beats the default again."""
        if not study.finalists():
            return
        trials: list[Trial] = []
        try:
            self._on_any(study.device, lambda s: s.trials(study.rerun(), trials.append))
        except DeviceError:
            raise
        except Error as error:
            study.problem = str(error)
        else:
            study.name_winner(trials)

    def _drive(self, end: float, stations: Sequence[Station]) -> None:
        idle, last_seconds = 0, 0.0
        for station in cycle(stations):
            start = time.monotonic()
            with self._lock:
                closing = sum(campaign.closing_seconds for campaign in self.campaigns)
                if idle == len(stations) or start + last_seconds / 2 + closing > end:
                    return
                work = self._next_work(station)
            if work is None:
                idle += 1
                continue
            self._try(station, *work)
            idle, last_seconds = 0, time.monotonic() - start

    def _try(self, station: Station, study: Study, batch: Batch) -> None:
        start, compile_seconds = time.monotonic(), 0.0
        try:
            compile_seconds = station.trials(batch, partial(self._record, study))
        except StationLost as loss:
            self._lose(station, loss)
        except Error as error:
            study.is_open, study.problem = False, str(error)
        with self._lock:
            study.finish(batch, time.monotonic() - start, compile_seconds)

    def _record(self, study: Study, trial: Trial) -> None:
        with self._lock:
            study.record(trial)
            self._changed()

    def _next_work(self, station: Station) -> tuple[Study, Batch] | None:
        """Each kernel gets time in proportion to the share that it would have if tuning ended."""
        if (survey := self._stations.get(station)) is None:
            return None
        studies = [s for c in self.campaigns if _has(survey, c.device) for s in c.studies]
        for study in studies:
            if batch := study.rehearsal():
                return study, batch
        ranked = sorted(
            (study for study in studies if study.is_open),
            key=lambda s: (s.spent_seconds + _HEAD_START_SECONDS) / (s.share * s.ratio),
        )
        for study in ranked:
            batch = study.next_batch(survey.cores, _hints(study, studies))
            if batch:
                return study, batch
            study.is_open = False
        return None

    def _on_any(self, device: DeviceInfo, action: Callable[[Station], Any]) -> Any:
        for station, survey in list(self._stations.items()):
            if _has(survey, device):
                try:
                    return action(station)
                except StationLost as loss:
                    self._lose(station, loss)
        raise DeviceError(
            f"every worker with a {device.model} is gone; the trials are saved, so run again"
        )

    def _lose(self, station: Station, loss: StationLost) -> None:
        with self._lock:
            del self._stations[station]
        warnings.warn(str(loss), stacklevel=1)


def _has(survey: Survey, device: DeviceInfo) -> bool:
    return any(each.model == device.model for each in survey.devices)


def _hints(study: Study, studies: Sequence[Study]) -> list[Choices]:
    """What won for the heaviest kernels with the same schedule often wins here too."""
    alike = [s for s in studies if s.setting.key[1:] == study.setting.key[1:] and s.finalists()]
    alike.sort(key=lambda other: -other.spent_seconds)
    return [other.finalists()[0].choices for other in alike if other is not study][:_HINTS]
