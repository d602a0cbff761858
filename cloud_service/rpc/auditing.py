"""Puts an operator's call in the audit log before it acts, so that no crash can hide it."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from google.protobuf.message import Message

from cloud_service.store.audit import BEGUN, DONE, Audit
from shared import limits
from shared.errors import cause_of

subject: ContextVar[str] = ContextVar("subject")
"""A streaming call's handler sets this, as the gate does not see its messages."""

_SHOWN = ("name", "job", "operator", "role", "version", "withdraw", "reusable", "valid_seconds", "replaces")


@contextmanager
def audited(audit: Audit, actor: str, address: str, action: str, request: Any) -> Iterator[None]:
    subject.set(describe(request) if isinstance(request, Message) else "")
    entry, outcome = audit.add(action, subject.get(), actor=actor, address=address, outcome=BEGUN), BEGUN
    try:
        yield
        outcome = DONE
    except Exception as error:
        outcome = f"refused: {cause_of(error)}"
        raise
    finally:
        with suppress(sqlite3.OperationalError):  # the caller must still learn how it went
            audit.conclude(entry, subject.get(), outcome)


def describe(request: Message) -> str:
    """Only fields that are known to hold no secret, and too little of each for an invite pasted there to work."""
    parts = []
    for field, value in request.ListFields():
        if field.name == "job_json":
            with suppress(ValueError, TypeError, KeyError, RecursionError):
                parts.append(f"job={json.loads(value[: limits.JOB_BYTES])['name']}")
        elif field.name in _SHOWN and isinstance(value, Message):
            parts.append(describe(value))
        elif field.name in _SHOWN:
            known = field.enum_type and field.enum_type.values_by_number.get(value)
            parts.append(f"{field.name}={known.name.rpartition('_')[2].lower() if known else str(value)[:80]}")
    return " ".join(parts)
