"""Models of the zoo as PyTorch modules, straight from transformers, with the inputs and outputs of their ONNX twins."""

import torch
from torch.export import Dim

from benchmarks import exports, workloads, zoo

BATCH = Dim("batch")


def _minilm():
    def call(model, ids, mask, types):
        return [model(input_ids=ids, attention_mask=mask, token_type_ids=types).last_hidden_state]

    model, axes = exports.load("AutoModel", "sentence-transformers/all-MiniLM-L6-v2"), [BATCH, Dim("seq", max=512)]
    return model, call, workloads.tokens(2, 9), [axes] * 3


def _resnet50():
    model = exports.load("AutoModelForImageClassification", "microsoft/resnet-50")
    axes = {0: BATCH, 2: Dim("height", min=64), 3: Dim("width", min=64)}
    return model, lambda m, x: [m(x).logits], {"pixel_values": workloads.noise(2, 3, 224, 256)}, [axes]


def _whisper_encoder():
    model = exports.load("WhisperModel", "openai/whisper-tiny").encoder
    return model, lambda m, x: [m(x)[0]], {"input_features": workloads.noise(2, 80, 3000)}, [{0: BATCH}]


def _smollm2():
    model = exports.load("AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct")
    example = {name: x.repeat(2, 0) for name, x in workloads.decoder_step(30, 3, 5, 7).items()}
    new, past = [BATCH, Dim("seq")], {0: BATCH, 2: Dim("past")}
    return model, exports.decoder_step, example, [new, [BATCH, Dim.DYNAMIC], new, *[past] * 60]


MODELS = {"minilm": _minilm, "resnet50": _resnet50, "whisper_encoder": _whisper_encoder, "smollm2": _smollm2}


def tensors(feeds):
    return tuple(map(torch.from_numpy, feeds.values()))


def module(name):
    """It takes a workload's feeds in their order."""
    return exports.Wrapped(*MODELS[name]()[:2]).eval()


def program(name):
    model, call, example, axes = MODELS[name]()
    with torch.no_grad():
        return torch.export.export(exports.Wrapped(model, call).eval(), tensors(example), dynamic_shapes=(tuple(axes),))


def tosa(name):
    """A file of the model as torch-mlir converts it, which it can do only at a fixed shape: its first workload's."""
    file = zoo.HOME / f"{name}.mlir"
    if not file.exists():
        from torch_mlir import fx

        feeds = next(calls for workload, calls in workloads.FLOAT.items() if workload.startswith(f"{name}/"))()[0]
        with torch.no_grad():
            file.write_text(str(fx.export_and_import(module(name), *tensors(feeds), output_type="tosa")))
    return file
