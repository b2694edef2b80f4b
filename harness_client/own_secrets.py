"""Masks this process's secret variables in text that it sends to be remembered.

Those requests carry no environment, so the daemon could not know the values.
"""

import os
from typing import Any

from harness_protocol import known_secrets
from harness_protocol.calls import Call

_REMEMBERING = ("memory.", "conversation.import")
_PROSE_FIELDS = ("text", "output", "reason", "title")


def mask_in(call: Call[Any]) -> None:
    """Mask the secrets in a request's text, in place, if it is one whose text will be remembered."""
    if not call.method.startswith(_REMEMBERING):
        return
    known_secrets.learn(known_secrets.in_variables(os.environ))
    for part in (call, *getattr(call, "rows", ())):
        for field in _PROSE_FIELDS:
            text = getattr(part, field, None)
            if text:
                setattr(part, field, known_secrets.mask(text))
