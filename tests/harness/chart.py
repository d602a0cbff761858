"""Renders the Helm chart."""

import subprocess

import yaml

from tests.harness.command import ROOT, need_program

CHART = ROOT / "chart"


def rendered(*settings):
    """The objects of the release `fed` in the namespace `works`, by kind and name."""
    flags = [f"--set={setting}" for setting in settings]
    text = subprocess.check_output([need_program("helm"), "template", "fed", CHART, "--namespace=works", *flags])
    return {(part["kind"], part["metadata"]["name"]): part for part in yaml.safe_load_all(text) if part}


def pod_of(objects, name):
    return objects["StatefulSet", name]["spec"]["template"]["spec"]


def container_of(objects, name):
    (container,) = pod_of(objects, name)["containers"]
    return container


def variables_of(container):
    return {entry["name"]: entry["value"] for entry in container["env"] if "value" in entry}
