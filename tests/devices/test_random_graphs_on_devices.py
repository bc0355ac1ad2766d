"""A short run on each device. `scripts/measure devices` tries many more graphs."""

import pytest

from tests.devices.judges import JUDGES
from tests.random_graphs import random_case

COUNTS = {"gpu": 120, "gpu-classic": 150, "resized": 400}


@pytest.mark.parametrize("device", JUDGES)
def test_no_result_is_worse_than_its_original(device, request):
    needs_board = device.startswith("m")
    judge = JUDGES[device](request.getfixturevalue("samples") if needs_board else None)
    judged = [seed for seed in range(COUNTS.get(device, 50)) if judge(*random_case(seed), seed)]
    assert len(judged) >= 10
