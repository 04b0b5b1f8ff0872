"""What a GPU would do, shown without one: on the `meta` device, or with a spoofed card."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from conftest import TINY, reviews
from test_encoders import TEXTS, edit, saved
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from uncreg import TextClassifier, TextRegressor, UncregError, UncregWarning
from uncreg.data.rows import Rows
from uncreg.encoders import pytorch
from uncreg.encoders.hub import find_encoder
from uncreg.encoders.pytorch import pick_device, precision_of
from uncreg.encoders.sentences import POOLINGS
from uncreg.heads.neural import MlpHead
from uncreg.methods import network
from uncreg.methods.network import Architecture, Network, seeded, stochastic
from uncreg.methods.registry import METHODS
from uncreg.methods.training import Plan, train

pytestmark = pytest.mark.filterwarnings("ignore::uncreg.UncregWarning", "ignore:.*to a meta parameter")
CPU, META = torch.device("cpu"), torch.device("meta")
ROWS, PAIR = reviews(48), ["review", "reply"]


def fitted(method, task, rows, device=None, **settings):
    known = METHODS[method].settings.described()
    kind, labels = (TextRegressor, rows.stars) if task == "regression" else (TextClassifier, rows.stars > 3.5)
    settings = {name: value for name, value in settings.items() if name in known}
    return kind(method, TINY, settings=settings, device=device).fit(rows[PAIR], labels)


def forget():
    pick_device.cache_clear()
    pytorch._network.cache_clear()


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    """No vector, checkpoint, network or choice of device is remembered."""
    monkeypatch.setenv("UNCREG_CACHE_GB", "0")
    forget()
    yield
    forget()


class Simulated(TorchFunctionMode):
    """Runs each call that touches `meta` under `FakeTensorMode`, which refuses tensors of two devices.
    Such a tensor has no values, so its copy on the host is random."""

    def __init__(self):
        super().__init__()
        self.fake, self.copied, self.backward_passes = FakeTensorMode(allow_non_fake_inputs=True), [], 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        leaves = tree_leaves((args, kwargs))
        places = [leaf.device if torch.is_tensor(leaf) else leaf for leaf in leaves]
        if not any(isinstance(place, torch.device) and place == META for place in places):
            return func(*args, **kwargs)
        if func is torch.Tensor.cpu or (func is torch.Tensor.to and args[1:2] == ("cpu",)):
            self.copied.append(args[0].shape)
            return torch.rand(args[0].shape).to(args[0].dtype)
        if func is torch.Tensor.__bool__:
            return True
        self.backward_passes += func is torch.Tensor.backward
        with self.fake:
            result = func(*args, **kwargs)
        assert getattr(result, "dtype", None) != torch.float64, "MPS has no float64"
        return result


@pytest.fixture
def simulated(monkeypatch):
    """A machine whose best device is `meta`, which has no fused optimiser and no autocast."""
    monkeypatch.setattr(pytorch, "_usable", lambda device: META)
    monkeypatch.setattr(torch.optim, "AdamW", lambda groups, lr, fused: torch.optim.SGD(groups, lr))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    with Simulated() as mode:
        yield mode


@pytest.mark.parametrize("method", METHODS)
def test_every_method_keeps_its_tensors_on_the_device(method, simulated):
    task = METHODS[method].tasks[0]
    model = fitted(method, task, ROWS, epochs=1, batch_size=64, passes=2, steps=20)
    assert len(model.predict(ROWS[PAIR][:3])) == 3 and simulated.copied
    assert bool(simulated.backward_passes) == ("epochs" in METHODS[method].settings.described())


def test_the_simulation_catches_a_tensor_left_on_the_host(simulated, monkeypatch):
    monkeypatch.setattr(MlpHead, "forward", lambda head, states, _: states[:, 0] @ torch.ones(16, 1))
    with pytest.raises(RuntimeError, match="device"):
        fitted("mlp", "regression", ROWS, epochs=1)


def test_only_pooled_and_projected_states_are_copied_to_the_host(simulated, folder):
    from sentence_transformers.sentence_transformer.modules import Pooling

    encoder = find_encoder(saved(folder, Pooling(16, tuple(POOLINGS))))
    pytorch.encode(encoder, TEXTS)
    assert set(simulated.copied) == {(len(TEXTS), 16)}
    tokens = sum(len(item.tokens) for item in pytorch.encode(encoder, TEXTS, with_tokens=True))
    assert set(simulated.copied) == {(len(TEXTS), 16), (tokens, 128)}


def test_weights_are_cast_before_they_move(monkeypatch):
    moved = []
    monkeypatch.setattr(
        pytorch, "placed", lambda network, _: moved.extend(w.dtype for w in network.parameters()) or network
    )
    pytorch.load_sentence_encoder(find_encoder(TINY), CPU, "bf16")
    assert torch.bfloat16 in moved


@pytest.fixture
def decoder(folder):
    """A language model with attention dropout, whose heads share their keys."""
    transformers.AutoTokenizer.from_pretrained(
        TINY, model_input_names=["input_ids", "attention_mask"]
    ).save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=127, num_key_value_heads=1, attention_dropout=0.1, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return folder


def test_a_decoder_builds_no_cache(decoder):
    assert pytorch.load_transformer(find_encoder(decoder))(torch.tensor([[5, 6]])).past_key_values is None


@pytest.mark.parametrize("family", ["llama", "named attention", "rwkv"])
def test_no_kernel_is_fetched_from_the_hub(family, decoder, monkeypatch):
    from transformers.integrations import hub_kernels

    asked = []
    for name in "_kernels_kernelize", "get_kernel_hub":
        monkeypatch.setattr(hub_kernels, name, lambda *_, name=name, **__: asked.append(name))
    if family == "named attention":
        edit(decoder / "config.json", attn_implementation="kernels-community/flash-attn2")
    if family == "rwkv":
        config = transformers.RwkvConfig(vocab_size=127, hidden_size=16, num_hidden_layers=2)
        transformers.RwkvModel(config).save_pretrained(decoder)
        for name in "is_ninja_available", "is_torch_cuda_available":
            monkeypatch.setattr(f"transformers.models.rwkv.modeling_rwkv.{name}", lambda: True)
    pytorch.load_transformer(find_encoder(decoder)).train()
    assert not asked


def test_a_quantized_encoder_is_refused(decoder):
    edit(decoder / "config.json", quantization_config={"quant_method": "fp8"})
    with pytest.raises(UncregError, match="is quantized"):
        pytorch.load_transformer(find_encoder(decoder))


def test_bfloat16_is_chosen_for_training_alone(monkeypatch):
    monkeypatch.delenv("UNCREG_PRECISION")
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": True}, raising=False)
    kinds, forward = set(), MlpHead.forward

    def spy(head, states, mask):
        outputs = forward(head, states, mask)
        kinds.add((torch.is_grad_enabled(), outputs.dtype))
        return outputs

    monkeypatch.setattr(MlpHead, "forward", spy)
    fitted("mlp-mc", "regression", ROWS, "cpu", epochs=1, passes=2)
    assert kinds == {(True, torch.bfloat16), (False, torch.float32)} and precision_of(CPU) == "fp32"
    model, rows = fitted("quick", "regression", ROWS, "cpu"), reviews(12, seed=1)[PAIR]
    rows["review"] += [" bed" * count for count in range(12)]
    alone = [model.predict(rows[row : row + 1])[0] for row in range(12)]
    assert np.allclose(model.predict(rows), alone, atol=ROWS.stars.std() / 1000)


def spoof_card(monkeypatch, fault):
    ones = torch.ones

    def ones_on_a_card(*shape, device=CPU):
        if fault and device.type == "cuda":
            raise RuntimeError(fault)
        return ones(*shape)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", ones_on_a_card)


def test_a_card_that_pytorch_cannot_drive_is_reported_with_the_cure(monkeypatch):
    spoof_card(monkeypatch, "CUDA error: no kernel image is available for execution on the device")
    with pytest.warns(UncregWarning, match="no kernel image.*Install the build.*processor is used"):
        assert pick_device() == CPU
    with pytest.raises(UncregError, match="cannot run on cuda:0 .*Install the build"):
        pick_device("cuda:0")


def test_a_card_that_works_is_chosen(monkeypatch):
    spoof_card(monkeypatch, None)
    assert pick_device().type == "cuda"


@pytest.mark.parametrize("name", ["cpu", "cuda:1", "mps"])
def test_a_seeded_block_seeds_and_restores_its_own_device_alone(name, monkeypatch):
    before = {"cuda:0": "first", "cuda:1": "second", "mps": "apple"}
    states, current = dict(before), ["cuda:0"]
    for module in torch.cuda, torch.mps:
        monkeypatch.setattr(module, "get_rng_state", lambda device: states[str(device)])
        monkeypatch.setattr(
            module, "set_rng_state", lambda state, device: states.update({str(device): state})
        )
    monkeypatch.setattr(torch.cuda, "device", lambda device: nullcontext(current.append(str(device))))
    monkeypatch.setattr(torch.cuda, "manual_seed", lambda seed: states.update({current[-1]: seed}))
    monkeypatch.setattr(
        torch.cuda, "manual_seed_all", lambda seed: states.update(dict.fromkeys(states, seed))
    )
    monkeypatch.setattr(torch.mps, "manual_seed", lambda seed: states.update(mps=seed))
    host = torch.get_rng_state()
    with seeded(7, torch.device(name)):
        assert torch.initial_seed() == 7 and states == before | ({} if name == "cpu" else {name: 7})
    assert states == before and torch.equal(torch.get_rng_state(), host)


class AppleAttention(TorchFunctionMode):
    """Refuses what the fused attention of MPS refuses."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.nn.functional.scaled_dot_product_attention and kwargs.get("dropout_p"):
            raise NotImplementedError("scaled_dot_product_attention for MPS does not support dropout")
        return func(*args, **kwargs)


def passes(encoder, device, count, attention_alone=False):
    """The outputs of one row with dropout on as it is on `device`, though they are computed on the processor."""
    with seeded(0, CPU):
        network = Network(find_encoder(encoder), Architecture("mean"))
        for name, module in network.named_modules():
            if attention_alone and isinstance(module, torch.nn.Dropout) and not name.endswith("self.dropout"):
                module.p = 0.0
        with stochastic(network, torch.device(device)):
            return network.infer(Rows(np.array([TEXTS[1:2]], dtype=object), np.empty((1, 0))), copies=count)[
                0
            ]


def test_dropout_avoids_apples_fused_attention(decoder):
    for encoder in TINY, decoder:
        with AppleAttention():
            assert passes(encoder, "mps", 5).std() > 0
            with pytest.raises(NotImplementedError):
                passes(encoder, "cuda", 5)


@pytest.mark.parametrize("attention_alone", [False, True])
def test_our_dropout_and_pytorchs_give_the_same_spread(attention_alone):
    ours, theirs = (passes(TINY, device, 6000, attention_alone) for device in ("cpu", "cuda"))
    assert not np.array_equal(ours, theirs)
    assert abs(ours.std() / theirs.std() - 1) < 0.05 and abs(ours.mean() - theirs.mean()) < 0.07 * ours.std()


def limit_memory(monkeypatch, tokens, error=torch.OutOfMemoryError("CUDA out of memory.")):  # noqa: B008
    """Let a forward pass hold this many tokens at most, and return the sizes that were tried."""
    tried, forward = [], transformers.BertModel.forward

    def limited(model, input_ids, **inputs):
        tried.append(input_ids.numel())
        if tried[-1] > tokens:
            raise error
        return forward(model, input_ids, **inputs)

    monkeypatch.setattr(transformers.BertModel, "forward", limited)
    return tried


@pytest.mark.parametrize("method", ["quick", "mlp", "tuned"])
def test_batches_are_halved_until_they_fit_in_memory(method, monkeypatch):
    monkeypatch.setattr(network, "_drop", lambda values, *_, **__: values)  # its masks depend on the batch
    fit = partial(fitted, method, "regression", ROWS, "cpu", epochs=2, learning_rate=5e-3)
    expected = fit().predict(ROWS[PAIR])
    tried = limit_memory(monkeypatch, 60)
    model = fit()
    assert np.allclose(model.predict(ROWS[PAIR]), expected, atol=0.01) and max(tried) > 60
    tried.clear()
    model.predict(ROWS[PAIR])
    assert max(tried) <= 60  # the size that fits is remembered


def test_gradients_of_a_try_that_ran_out_of_memory_are_dropped():
    line, sizes, gradients = torch.nn.Linear(1, 1, bias=False), [], []
    line.weight.register_post_accumulate_grad_hook(lambda weight: gradients.append(weight.grad.item()))

    def loss(rows):
        sizes.append(len(rows))
        if len(sizes) == 2:
            raise RuntimeError("MPS backend out of memory")
        return line.weight.sum()

    train(line, loss, np.full(4, 2048), None, Plan(1, 0.1, 4), "")
    assert sizes == [2, 2, 1, 1, 1, 1] and gradients == [0.5, 0.25, 0.5, 0.75, 1]


@pytest.mark.parametrize("method", ["quick", "mlp"])
def test_a_row_that_does_not_fit_says_what_to_do(method, monkeypatch):
    limit_memory(monkeypatch, 3)
    with pytest.raises(UncregError, match="Memory ran out with one row.*--device cpu"):
        fitted(method, "regression", ROWS, "cpu")


def test_another_fault_is_not_taken_for_a_lack_of_memory(monkeypatch):
    tried = limit_memory(monkeypatch, 3, RuntimeError("shapes differ"))
    with pytest.raises(RuntimeError, match="shapes differ"):
        fitted("quick", "regression", ROWS, "cpu")
    assert len(tried) == 1


@pytest.mark.parametrize("architecture", [Architecture("pair"), Architecture("first", 4, choices=4)])
def test_pairs_and_choices_count_against_the_budget(architecture, monkeypatch):
    texts = reviews(200)[PAIR[:1] + PAIR[1:] * (architecture.choices or 1)].to_numpy(object)
    rows = Rows(texts, np.empty((200, 0)), multiple_choice=bool(architecture.choices))
    tried = limit_memory(monkeypatch, np.inf)
    Network(find_encoder(TINY), architecture).infer(rows)
    assert pytorch.batch_tokens(CPU) / 2 < max(tried) <= pytorch.batch_tokens(CPU)
