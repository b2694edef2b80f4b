"""Who is at the other end of a connection."""

from dataclasses import dataclass

from harnessd.execution.children import Children, ProjectBinding


@dataclass(frozen=True)
class Requester:
    """The process at the other end of a connection. Whether a run started it is looked up once, as it connects."""

    pid: int
    is_from_a_run: bool  # also true if it cannot be traced while runs have children
    run_id: str | None  # the run that it works for
    is_confined: bool  # then it is answered only as api/confinement.py allows
    binding: ProjectBinding | None

    @classmethod
    def identify(cls, children: Children, pid: int, is_on_agents_socket: bool) -> "Requester":
        """Trace a process's ancestors. Does blocking I/O.

        Not every sandbox can hide the main socket, so a confined child's descendant is confined on either.
        """
        descent = children.descent_of(pid)
        is_confined = descent.is_confined or is_on_agents_socket
        return cls(pid, descent.is_child, descent.run, is_confined, descent.binding)
