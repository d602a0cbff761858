import textwrap

import pytest

from protofed.errors import BadInput
from protofed.wire.credentials import Address, Profile

PROFILE = Profile("[::1]:7443", "certificate\n", "secret-token")


def test_an_invite_survives_being_wrapped_by_a_mail_program():
    assert Profile.from_invite(" " + textwrap.fill(PROFILE.as_invite(), 20) + "\r\n") == PROFILE


@pytest.mark.parametrize(("text", "message"), [("hello", "not an invite"), (PROFILE.as_invite()[:-9], "cut short")])
def test_a_bad_invite_is_explained(text, message):
    with pytest.raises(BadInput, match=message):
        Profile.from_invite(text)


def test_a_profile_is_for_its_owner_only_and_hides_its_token_in_logs(tmp_path):
    PROFILE.write(tmp_path / "profile")
    assert (tmp_path / "profile").stat().st_mode & 0o777 == 0o600
    assert Profile.read(tmp_path / "profile") == PROFILE
    assert "secret-token" not in repr(PROFILE)


@pytest.mark.parametrize("text", ["cloud", "cloud:99999", "https://cloud:1", "unix:/socket", ""])
def test_an_address_is_a_host_and_a_port(text):
    with pytest.raises(BadInput, match="HOST:PORT"):
        Address.parse(text)
