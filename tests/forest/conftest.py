import pytest

from tapwood.runtime.webgpu import wgpu_problem


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["cpu", "wgpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def voting_device(request):
    if request.param == "wgpu" and wgpu_problem():
        pytest.skip(wgpu_problem())
    return request.param
