"""Runs a campaign. The seed fixes the faults and what agents say, but not the timing."""

import os
import random
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from campaign.faults import FAULTS, KINDS
from campaign.sites import FleetSite, LocalSite
from campaign.stage import AGENTS, Stage
from support.packages import register_provider
from support.waiting import until

GUARANTEES = ("idempotent", "read-back")
_SECONDS_BETWEEN_FAULTS = 2
# On two cores, quicker agents would leave most of the delivery until after the last fault.
_LEAST_PAUSE_IN_A_FLEET = 0.035


@dataclass(frozen=True)
class Plan:
    seed: int
    events: int
    faults: int
    journal: str = "sqlite"
    """Or "postgresql", or "pgbouncer" for PostgreSQL behind that pooler."""
    kinds: tuple = ()
    """Of fault. If there are none, all that the journal's site can suffer."""
    guarantees: tuple = GUARANTEES
    without: str | None = None
    until_doubled: bool = False
    """Ends it early. Whether one fault causes a double depends on the timing."""

    @property
    def mix(self):
        return self.kinds or KINDS[self.journal]


@dataclass(frozen=True)
class Result:
    faults: Counter
    accepted: Counter
    verdicts: dict
    """By the provider's guarantee."""
    crashes: int
    """Agents that ended in an exception."""

    @property
    def passed(self):
        return not self.crashes and not any(each.faults for each in self.verdicts.values())


def run(plan, directory, progress=lambda faults, events: None):
    agents = AGENTS * len(plan.guarantees)
    pause = 0.7 * agents * plan.faults * _SECONDS_BETWEEN_FAULTS / plan.events
    if in_fleet := plan.journal != "sqlite":
        pause = max(pause, _LEAST_PAUSE_IN_A_FLEET)
    with _adapter_installed(directory), ExitStack() as stack:
        options = {"seed": plan.seed, "pause": pause, "without": plan.without}
        pooler, standby = plan.journal == "pgbouncer", "promote-postgres-standby" in plan.mix
        fleet = in_fleet and stack.enter_context(
            FleetSite(directory, pooler=pooler, standby=standby)
        )
        stages = []
        for name in plan.guarantees:
            site = fleet or stack.enter_context(LocalSite(directory / name))
            stages.append(stack.enter_context(Stage(site, name, **options)))
        for stage in stages:
            stage.site.open()
            stage.staff()
        until(lambda: all(stage.ledger.records for stage in stages))
        faults = _inflict(plan, stages, progress)
        for stage in stages:
            stage.wind_down()
        for stage in stages:
            stage.settle(120 + plan.events / 50)
        judged = {stage.guarantee: stage.judge() for stage in stages}
        crashes = sum(a.process.returncode > 0 for stage in stages for a in stage.agents)
    accepted = Counter(c.kind for calls, _ in judged.values() for c in calls if c.accepted)
    return Result(faults, accepted, {name: each[1] for name, each in judged.items()}, crashes)


def _inflict(plan, stages, progress):
    """Faults overlap. One that found nothing to hit is not counted."""
    rng, landed, lasting = random.Random(plan.seed), Counter(), []
    kinds, deck, next_at = plan.mix, [], 0
    with ExitStack() as all_healed:
        while True:
            events = sum(stage.accepted() for stage in stages)
            wanted = landed.total() < plan.faults or events < plan.events
            if plan.until_doubled and any(stage.judge()[1].doubled for stage in stages):
                wanted = False
            if not wanted and not lasting:
                return landed
            if wanted and time.monotonic() >= next_at:
                deck = deck or rng.sample(kinds, len(kinds))
                kind, healed = deck.pop(), all_healed.enter_context(ExitStack())
                fault = FAULTS[kind](rng.choice(stages), random.Random(rng.random()))
                seconds = healed.enter_context(fault)
                landed[kind] += seconds is not None
                lasting.append((time.monotonic() + (seconds or 0), healed))
                next_at = time.monotonic() + rng.uniform(0, 2 * _SECONDS_BETWEEN_FAULTS)
                if seconds is not None:
                    progress(landed.total(), events)
            for each in [each for each in lasting if each[0] <= time.monotonic()]:
                lasting.remove(each)
                each[1].close()
            for stage in stages:
                stage.staff()
            time.sleep(0.1)


@contextmanager
def _adapter_installed(directory):
    register_provider(directory / "path", "ledger", "campaign.adapter:Provider")
    path = [str(directory / "path"), str(Path(__file__).resolve().parents[1])]
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("MEMSPOOL_", "CELERY_"))
    }
    variables |= {"PYTHONPATH": os.pathsep.join(path), "no_proxy": "127.0.0.1"}
    variables["MEMSPOOL_EMBEDDING_MODEL"] = "none"
    with patch.dict(os.environ, variables, clear=True), patch("sys.path", [*sys.path, *path]):
        yield
