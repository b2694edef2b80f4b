"""Builds what forwards events to the user's consumers."""

from harnessd.adapters.command_sink import CommandSink
from harnessd.api.daemon_parts import Daemon
from harnessd.app.wiring.feature import Feature
from harnessd.bridge.consumers import FORWARD
from harnessd.bridge.forwarding import Bridge
from harnessd.work.dispatcher import JobKind


def wire(daemon: Daemon) -> Feature:
    sinks = {"command": CommandSink(daemon.children, daemon.clock)}
    bridge = daemon.add(Bridge(daemon.store, sinks, daemon.event_appended))
    forward = JobKind(FORWARD, bridge.forward, runs_in_own_process=True, needs_worker=False)
    return Feature(job_kinds=[forward], tasks=[bridge.run])
