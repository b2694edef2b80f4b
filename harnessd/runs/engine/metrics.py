"""What is counted and timed about runs."""

from prometheus_client import CollectorRegistry, Counter, Histogram

from harness_protocol.runs import RunState
from harnessd.runs.phases.context import PhaseResult


class RunMetrics:
    """The Prometheus metrics of transitions, phases and what agents use."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self.transitions = Counter(
            "harnessd_run_transitions", "Runs that entered a state.", ["state"], registry=registry
        )
        self._phase_seconds = Histogram(
            "harnessd_phase_seconds",
            "Awake time of a phase.",
            ["kind"],
            buckets=(1, 10, 60, 300, 1200, 3600),
            registry=registry,
        )
        self._tokens = Counter("harnessd_agent_tokens", "Reported tokens.", ["direction"], registry=registry)
        self._cost = Counter("harnessd_agent_cost_dollars", "Reported cost.", registry=registry)
        for direction in ("input", "output"):
            self._tokens.labels(direction)
        for state in RunState:
            self.transitions.labels(state)

    def phase_ended(self, kind: str, duration_s: float, result: PhaseResult | None) -> None:
        self._phase_seconds.labels(kind).observe(duration_s)
        if result:
            self._tokens.labels("input").inc(result.usage.input_tokens or 0)
            self._tokens.labels("output").inc(result.usage.output_tokens or 0)
            self._cost.inc(result.usage.cost_usd or 0)
