"""Times one workload beside its peers, and checks that their answers agree."""

import ctypes
import gc
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Call = Callable[[], Any]


@dataclass
class Contest:
    """Each call returns an answer. `difference` compares ours with a peer's; by default normwise."""

    ours: Call
    peers: dict[str, Call]
    tolerance: float = 1e-6
    difference: Callable[[Any, Any], float] | None = None
    own_process: bool = False  # The work is done elsewhere, so its memory is not measured here.
    self_timed: dict[str, Callable[[], "Run"]] = field(
        default_factory=dict
    )  # Peers in other languages.
    close: Callable[[], Any] = lambda: None


class Workload(NamedTuple):
    name: str
    description: str
    target: float
    prepare: Callable[[], Contest]


class Run(NamedTuple):
    answer: Any
    seconds: float
    megabytes: float


def _status(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _peak_megabytes(call: Call) -> float:
    """How far resident memory rises during the call. Measured on Linux only."""
    if sys.platform != "linux":
        return np.nan
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _status("VmRSS")
    call()
    return _status("VmHWM") - before


def measure(call: Call) -> Run:
    """The median time after a warm-up, over at least three calls and half a second."""
    time.sleep(0.2)  # Lets the last contender's threads stop spinning.
    answer = call()
    megabytes = _peak_megabytes(call)
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.5:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return Run(answer, statistics.median(times), megabytes)


def normwise(ours: Any, theirs: Any) -> float:
    return float(np.linalg.norm(np.ravel(ours) - np.ravel(theirs)) / np.linalg.norm(np.ravel(ours)))


def run(workload: Workload) -> bool:
    """Print the workload's lines. True where it meets its target against a peer that agrees."""
    contest = workload.prepare()

    def show(name: str, result: Run, remark: str = "") -> None:
        memory = (
            ""
            if contest.own_process or np.isnan(result.megabytes)
            else f"{result.megabytes:.0f} MB"
        )
        print(f"    {name:<36}{result.seconds * 1e3:>11.3f} ms{memory:>10}  {remark}", flush=True)

    print(f"{workload.name}  {workload.description}")
    ours = measure(contest.ours)
    show("basisfit", ours)
    agreeing = {}
    for name, call in (contest.peers | contest.self_timed).items():
        try:
            peer = call() if name in contest.self_timed else measure(call)
            difference = (contest.difference or normwise)(ours.answer, peer.answer)
        except Exception as error:
            print(f"    {name:<36}gave no answer ({type(error).__name__})")
            continue
        if difference <= contest.tolerance:
            agreeing[name] = peer.seconds
        show(name, peer, f"{'agrees' if name in agreeing else 'DIFFERS'} ({difference:.0e})")
    contest.close()
    if not agreeing:
        absent = not contest.peers and not contest.self_timed
        print("    => skipped: no peer is installed" if absent else "    => NO PEER AGREES")
        return absent
    fastest = min(agreeing, key=agreeing.__getitem__)
    ratio = agreeing[fastest] / ours.seconds
    verdict = "met" if ratio >= workload.target else "MISSED"
    print(f"    => {ratio:.2f}x {fastest}; target {workload.target:.3g}x {verdict}", flush=True)
    return ratio >= workload.target
