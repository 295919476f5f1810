"""Detectors that hold torch modules and tensors."""

import numpy as np
import pytest
import torch
from torch import nn

import latentwatch as lw
from latentwatch.detectors.state import StateCodec
from tests.detectors.helpers import fit_and_save, write_plugin_file

SOURCE = """
import torch
from torch import nn

import latentwatch as lw

class Recurrent(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.lstm, self.head = nn.LSTM(size, 4, batch_first=True), nn.Linear(4, 1)

    def forward(self, vectors):
        return self.head(self.lstm(vectors[:, None])[0][:, 0])

@lw.detector("torch-probe")
class TorchProbe({base}):
    needs = lw.Needs(residuals=0.5)

    def fit(self, traces, labels):
        torch.manual_seed(0)
        vectors, targets = torch.from_numpy(traces.residuals[:, 0]), torch.from_numpy(labels).float()
        self.mean, size = vectors.mean(0), vectors.shape[1]
        self.network = {network}
        optimizer = torch.optim.SGD(self.network.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(self.score(traces), targets).backward()
            optimizer.step()
        self.network.eval()
        {extra}

    def score(self, traces):
        return self.network(torch.from_numpy(traces.residuals[:, 0]) - self.mean)[:, 0]
"""
MLP = "nn.Sequential(nn.Linear(size, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.GELU(), nn.Linear(8, 1))"


def write_probe(directory, network="nn.Linear(size, 1)", base="", extra=""):
    return write_plugin_file(directory, SOURCE.format(network=network, base=base, extra=extra))


@pytest.mark.parametrize(("network", "base"), [(MLP, ""), ("Recurrent(size)", ""), (MLP, "nn.Module")])
def test_a_torch_detector_gives_the_same_scores_after_loading(network, base, tmp_path):
    path = write_probe(tmp_path, network, base)
    saved, traces = fit_and_save(path, tmp_path / "saved")
    loaded, expected = lw.load_detector(tmp_path / "saved", path), saved.compute_suspicion(traces)
    assert np.ptp(expected) > 0
    np.testing.assert_array_equal(loaded.compute_suspicion(traces), expected)
    assert not hasattr(loaded, "direction")


def test_a_linear_torch_probe_has_its_weights_as_direction(tmp_path):
    saved, _ = fit_and_save(write_probe(tmp_path), tmp_path / "saved")
    weight = saved.fitted.network.weight.detach().numpy()[0]
    np.testing.assert_allclose(saved.direction, -weight / np.linalg.norm(weight), atol=1e-4)


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ("self.optimizer = optimizer", "attribute optimizer holds a SGD"),
        ("self.network.register_forward_hook(lambda *_: None)", "attribute network holds a function"),
    ],
)
def test_optimizers_and_hooks_are_refused(extra, cause, tmp_path):
    with pytest.raises(lw.LatentwatchError, match=cause):
        fit_and_save(write_probe(tmp_path, extra=extra), tmp_path / "saved")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64, torch.int64, torch.bool])
def test_tensors_keep_their_values_dtype_and_shape(dtype):
    codec = StateCodec("home", {})
    for tensor in (torch.arange(6).reshape(2, 3).T.div(0.7).to(dtype), torch.tensor(3).to(dtype)):
        torch.testing.assert_close(codec.decode(codec.encode(tensor)), tensor, rtol=0, atol=0)


def test_a_parameter_from_an_unavailable_device_loads_on_the_cpu():
    codec = StateCodec("home", {})
    data = codec.encode(nn.Parameter(torch.ones(2), requires_grad=False))
    data["to"][0]["name"] = "cuda:99"
    parameter = codec.decode(data)
    assert (type(parameter), parameter.requires_grad, parameter.device.type) == (nn.Parameter, False, "cpu")
