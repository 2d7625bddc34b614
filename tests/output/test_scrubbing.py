"""Scrubbing takes out whole private things, leaves ordinary words, and keeps a command's meaning."""

import os
import socket
import subprocess
from pathlib import Path

import pytest

from bisect_onnx.oracles.shell import shared_command
from bisect_onnx.scrub import Scrubber

pytestmark = pytest.mark.quick
NAMES = ["input", "0", "expression", "layer_norm", "layernorm", "zebra_head", "/zebra/Conv", "encoder.layers.0.weight"]


@pytest.fixture
def scrubber(monkeypatch):
    def make(login="root", host="ubuntu"):
        variables = {"USER": login, "LOGNAME": login, "HOME": f"/home/{login}", "CUDA_VERSION": "12.4.1-zebra"}
        variables |= {"API_TOKEN": "zq81-x", "AUTH_ENABLED": "true", "MODE": "quantization", "PATH": os.defpath}
        monkeypatch.setattr(os, "environ", variables)
        monkeypatch.setattr(socket, "gethostname", lambda: host)
        files = ["acme_falcon_v3.onnx", "image_mask.onnx", "batchnet.onnx", "net.onnx", "data"]
        return Scrubber(NAMES, {Path("/mnt/zebra"): "<folder>"}, files=files, public=["/zebra/Conv_output_0"])

    return make


@pytest.mark.parametrize(
    "text",
    [
        "input 0 of Conv has rank 3 with CUDA 12.4.1-zebra on ubuntu",
        "WARNING:root: cannot find root node in /opt/root/data",
        "expand_expression, fuse_layernorm, F.layer_norm, layer_norm, subnet.onnx",
        "--disable-pass fuse_bn --pass=fuse_conv1d_batchnorm1d pass: fold_constants",
        "unexpected token: foobar; missing key: conv1.weight; KeyError: 'Softsign'; max_tokens=512 author=x",
        "password: not set, do_quantization is true, {'use_auth_token': False}, --password $SECRET",
        "cannot fuse /zebra/Conv_output_0 of the image_mask",
    ],
)
def test_ordinary_words_stay(scrubber, text):
    assert scrubber()(text) == text


@pytest.mark.parametrize(
    ("text", "shared"),
    [
        ("acme_falcon_v3.onnx to out/acme_falcon_v3_fp16.rknn.", "<hidden> to out/<hidden>."),
        ("image_mask.ncnn.param from net.onnx, batchnet.rknn", "<hidden> from <hidden>, <hidden>"),
        ("zebra_head_quantized, /zebra/Conv, encoder.layers.0.weight", "<hidden>, <hidden>, <hidden>"),
        ("{'api_key': 'sk-live-12345abcde', \"token\": \"zebra\"}", "{'api_key': '<hidden>', \"token\": \"<hidden>\"}"),
        ("password: hunter2hunter2\nkey: AB12-CD34-EF56", "password: <hidden>\nkey: <hidden>"),
        (
            "DB_PASS=swordfish --license-key 'a b' PGPASSWORD=x",
            "DB_PASS=<hidden> --license-key '<hidden>' PGPASSWORD=<hidden>",
        ),
        (
            "Authorization: Bearer abc https://me:pw@example.org",
            "Authorization: Bearer <hidden> https://<hidden>@example.org",
        ),
        ("sent zq81-x in /mnt/zebra/a and /home/root.", "sent $API_TOKEN in <folder>/a and ~."),
        ("root@ubuntu, user=root", "<user>@<host>, user=<user>"),
    ],
)
def test_private_things_go_whole(scrubber, text, shared):
    assert scrubber()(text) == shared


def test_a_login_and_a_host_that_are_no_words_go_wherever_they_are(scrubber):
    assert scrubber("jsmith", "lab-7")("jsmith on lab-7: /tmp/cache-of-jsmith/x") == "<user> on <host>: /tmp/<user>/x"


@pytest.mark.parametrize(
    "arguments",
    [
        "--password hunter2; echo next",
        "--password=hunter\\ 2 --api-key 'a $b' --token \"zq81-x\" 'zq81-x' | cat",
        "$(sh -c 'echo --password hunter2 acme_falcon_v3.rknn') https://jsmith:pw@example.org",
        "\"-I/mnt/zebra/include\" /home/jsmith '/home/jsmith/a b' --disable-pass fuse_bn {model}",
    ],
)
def test_a_command_does_the_same_with_its_variables_and_runs_without_them(scrubber, arguments):
    def output(command, **variables):
        return subprocess.run(["sh", "-c", command], env=variables, capture_output=True, check=True).stdout

    scrub, command = scrubber("jsmith"), f"printf '[%s]' {arguments}"
    shared, _ = shared_command(command, scrub, ["{model}"])
    assert [word for word in ("hunter", "a $b", "zq81", "acme", "jsmith", "zebra") if word in shared] == []
    assert output(shared, **os.environ, **scrub.withheld) == output(command, **os.environ)
    assert output(shared, PATH=os.defpath).count(b"[") == output(command, **os.environ).count(b"[")
