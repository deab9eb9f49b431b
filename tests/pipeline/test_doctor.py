import pytest
from builders import tapwood

from tapwood.runtime import device


@pytest.mark.parametrize(
    ("driver", "visible", "reason"),
    [
        (None, "0", "no NVIDIA driver shows a GPU"),
        ("550.54.15", "0", "NVIDIA driver 550.54.15 is too old"),
        ("580.65", "", "CUDA_VISIBLE_DEVICES hides every GPU"),
        ("580.65", "0", "CuPy is not installed"),
    ],
)
def test_the_doctor_says_why_the_gpu_is_not_usable(monkeypatch, capsys, driver, visible, reason):
    monkeypatch.setattr(device, "gpu_problem", lambda: "CuPy is not installed")
    monkeypatch.setattr(device, "ask_driver", lambda *_: driver)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert tapwood("doctor") == 0
    assert f"not usable: {reason}" in capsys.readouterr().out


@pytest.mark.gpu
def test_the_doctor_runs_kernels_on_a_gpu(capsys):
    assert tapwood("doctor") == 0
    assert " usable: test kernels ran on the GPU" in capsys.readouterr().out
