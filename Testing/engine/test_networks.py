import json
import math

import numpy as np
import pytest
import torch

from cascadewarp import InputError
from cascadewarp.networks.ccab import MAX_ROTATION_RAD, MAX_SCALE, MAX_SHIFT_CUBE, limited_affine
from cascadewarp.networks.pcnet import PCNet, PCNetArchitecture
from cascadewarp.networks.weights import Weights, build_network, load_weights, save_weights, shipped_weights
from cascadewarp.recipes.catalog import TASKS
from cascadewarp.tensors.correlation import LocalNCC, global_ncc
from cascadewarp.tensors.information import normalized_mutual_information
from cascadewarp.tensors.jacobian import jacobian_determinant
from cascadewarp.tensors.mind import mind_ssc

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_ccab_cannot_leave_its_ranges():
    cos, sin = math.cos(MAX_ROTATION_RAD), math.sin(MAX_ROTATION_RAD)
    expected = [
        [MAX_SCALE * cos, -MAX_SCALE * sin, MAX_SHIFT_CUBE],
        [sin / MAX_SCALE, cos / MAX_SCALE, -MAX_SHIFT_CUBE],
        [0, 0, 1],
    ]
    assert torch.allclose(limited_affine(1e6 * torch.tensor([[1.0, 1, -1, 1, -1]]))[0], torch.tensor(expected))


@pytest.mark.parametrize("side", [128, 512])
def test_bub_gives_control_points_eight_pixels_apart_on_512(side):
    network = build_network("cabn", {"side": side})
    assert network.bub(torch.rand(1, 8, side, side), torch.tensor([0.5])).shape == (1, 2, 512 // 8 + 3, 512 // 8 + 3)


def test_the_published_pcnet_has_the_published_layers_and_starts_at_the_identity():
    network = PCNet(PCNetArchitecture())
    assert sum(parameter.numel() for parameter in network.parameters()) == 4_461_457
    [mapping] = network(*torch.rand(2, 1, 1, 32, 32, 32), torch.tensor([0.5]))
    assert mapping.displacement.shape == (1, 3, 32, 32, 32)
    assert (jacobian_determinant(mapping.displacement) - 1).abs().mean() < 0.05


@pytest.mark.parametrize("dimension", [2, 3])
def test_a_loaded_segmenter_computes_what_torchs_own_layers_do(dimension, tmp_path):
    network = build_network("segmenter", {"dimension": dimension, "widths": [8, 16]})
    image = torch.rand(1, 1, *[12] * dimension)
    for norm in (layer for layer in network.modules() if hasattr(layer, "running_var")):
        for values in (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var):
            values.uniform_(0.5, 2)
    save_weights(Weights("general", {"segmenter": network}), tmp_path / "w.npz")
    stem = load_weights(tmp_path / "w.npz", None, CPU).networks["segmenter"].stem
    convolve = torch.conv2d if dimension == 2 else torch.conv3d
    assert torch.allclose(stem(image), stem[2](stem[1](convolve(image, stem[0].weight, padding=1))), atol=1e-5)


def test_weights_survive_a_file_to_half_precision(tmp_path):
    network = build_network("cabn", {"passes": 1})
    save_weights(Weights("chest-xray", {"cabn": network}), tmp_path / "w.npz")
    loaded = load_weights(tmp_path / "w.npz", "chest-xray", CPU).registration_network
    assert loaded.architecture == network.architecture
    assert all(a.half().equal(b.half()) for a, b in zip(network.parameters(), loaded.parameters()))


def test_weights_of_a_later_format_are_refused(tmp_path):
    np.savez(tmp_path / "w.npz", header=json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="newer CascadeWarp"):
        load_weights(tmp_path / "w.npz", None, CPU)


def test_every_task_ships_a_network_within_the_size_limits():
    assert all(load_weights(shipped_weights(name), name, CPU).registration_network for name in TASKS)
    assert shipped_weights("chest-xray").stat().st_size <= 6e6
    assert sum(shipped_weights(name).stat().st_size for name in TASKS) < 20e6


def test_correlations_agree_with_numpy_and_ignore_gain():
    a, b = torch.rand(2, 1, 1, 40, 40)
    expected = np.corrcoef(a.flatten().tolist(), (a + b).flatten().tolist())[0, 1]
    assert float(global_ncc(a, a + b, torch.ones_like(a))) == pytest.approx(expected, abs=1e-5)
    assert torch.allclose(LocalNCC(a, 2, noise=1e-4)(0.3 - 2 * a), torch.tensor(-1.0), atol=1e-3)


def test_the_closed_form_pull_points_along_the_true_gradient():
    fixed, noise = torch.rand(2, 1, 1, 60, 60)
    warped, ncc = (fixed + noise).requires_grad_(), LocalNCC(fixed, 3, noise=0.01)
    ncc(warped).sum().backward()
    lacking, weight, _ = ncc.residual(warped.detach())
    assert (lacking * weight - warped.grad).norm() < 0.15 * warped.grad.norm()


def test_mutual_information_and_mind_see_through_inversion():
    image, other = torch.randint(8, (2, 1, 1, 30, 30, 30)) * 4 / 31
    everywhere = torch.ones_like(image)
    assert float(normalized_mutual_information(image, 1 - image, everywhere)) == pytest.approx(2, abs=0.01)
    assert float(normalized_mutual_information(image, other, everywhere)) == pytest.approx(1, abs=0.01)
    assert torch.allclose(mind_ssc(image), mind_ssc(1 - image), atol=1e-4)
    assert (mind_ssc(image) - mind_ssc(other)).abs().mean() > 0.1
