import pytest

from protofed.errors import pass_on_interrupt


def failure_after(earlier):
    error = OSError("Bad file descriptor")
    error.__context__ = earlier
    return error


def test_an_interrupt_is_passed_on_however_its_clean_up_failed():
    pass_on_interrupt(failure_after(ValueError()))
    with pytest.raises(KeyboardInterrupt):
        pass_on_interrupt(failure_after(failure_after(KeyboardInterrupt())))
