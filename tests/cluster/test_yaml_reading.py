"""kubectl is the reference for how the command line reads and writes YAML."""

import json

from disttrain.job_file import dump
from tests.support.yaml_cases import READINGS

HEADER = "apiVersion: example.com/v1\nkind: Sample\nmetadata: {name: sample}\n"


def read_by_kubectl(cluster, text):
    command = ["label", "--local", "-f", "-", "-o=json", "a=b"]
    return json.loads(cluster.kubectl(*command, stdin=HEADER + text))["values"]


def test_the_table_of_readings_is_kubectls(cluster):
    text = "values:\n" + "".join(f"  - {written}\n" for written in READINGS)
    for read, value in zip(read_by_kubectl(cluster, text), READINGS.values(), strict=True):
        assert (read, type(read)) == (value, type(value))


def test_rendered_text_stays_text(cluster):
    assert read_by_kubectl(cluster, dump([{"values": list(READINGS)}])) == list(READINGS)
