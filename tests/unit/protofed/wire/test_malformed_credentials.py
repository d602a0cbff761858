import base64
import os
from dataclasses import asdict

from hypothesis import example, given

from protofed.wire.credentials import Profile
from tests.harness.bounds import MIB, attempt, refusal
from tests.harness.mutations import mistyped, spoilt_json

PROFILE = Profile("127.0.0.1:7443", "certificate\n", "token")


def invite(content):
    return "protofed1_" + base64.urlsafe_b64encode(content).decode()


@given(spoilt_json({"format": 1} | asdict(PROFILE)))
@example(b"[" * 2000)
@example(b'{"format": 1, "address": "", "ca_certificate": "", "token": ""}')
def test_a_spoilt_profile_is_read_or_refused_by_name(saved, content):
    attempt(Profile.read, saved("admin.profile", content), naming="admin.profile")


@given(spoilt_json(asdict(PROFILE)).map(invite) | mistyped(PROFILE.as_invite()))
@example(invite(b"[" * 2000))
def test_a_spoilt_invite_is_read_or_refused(text):
    attempt(Profile.from_invite, text, naming="invite")


def test_a_huge_file_is_not_read_as_a_profile(saved):
    os.truncate(path := saved("huge.profile", ""), 200 * MIB)
    assert "not a protofed profile" in refusal(Profile.read, path)
