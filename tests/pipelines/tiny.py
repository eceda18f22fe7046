"""Tiny untrained transformers models, saved with a tokenizer that has a token for each byte."""

import tokenizers
import torch
import transformers
from tokenizers import decoders, pre_tokenizers, processors

from anyshape.frontends.transformers import tasks
from anyshape.pipelines.classify import Classifier
from anyshape.pipelines.embed import Embedder
from anyshape.pipelines.rank import Ranker
from anyshape.support.repository import Repository

SPECIAL = ["<pad>", "<s>", "</s>"]
PAD, BOS, EOS = range(3)
VOCABULARY = len(SPECIAL) + 256
TEMPLATE = "{% for m in messages %}{{ bos_token }}{{ m.role }}: {{ m.content }}\n{% endfor %}{{ bos_token }}assistant: "

TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": PAD, "bos_token_id": BOS, "eos_token_id": EOS}
# Weights as small as a model's own initial ones would give the same token whatever came before.
WIDE = TOKENS | {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
WIDE |= {"initializer_range": 0.3, "max_position_embeddings": 400}
GROUPED = WIDE | {"num_key_value_heads": 2, "head_dim": 8, "tie_word_embeddings": False}
BART = TOKENS | {"d_model": 32, "init_std": 0.3, "max_position_embeddings": 100, "decoder_start_token_id": EOS}
BART |= {"encoder_layers": 1, "encoder_attention_heads": 4, "encoder_ffn_dim": 32}
BART |= {"decoder_layers": 2, "decoder_attention_heads": 4, "decoder_ffn_dim": 32}
WINDOWED = GROUPED | {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}


def backend(special=SPECIAL):
    """Without what transformers adds."""
    names = [*special, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    made = tokenizers.Tokenizer(tokenizers.models.BPE({name: n for n, name in enumerate(names)}, []))
    made.pre_tokenizer, made.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    made.add_special_tokens(special)
    return made


def tokenizer(*, wraps):
    """One that `wraps` puts special tokens around a text, as an encoder's does."""
    made = backend()
    if wraps:
        made.post_processor = processors.TemplateProcessing(
            single="<s> $A </s>", pair="<s> $A </s> $B:1 </s>:1", special_tokens=[("<s>", BOS), ("</s>", EOS)]
        )
    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=made, chat_template=None if wraps else TEMPLATE, **special
    )


def save(folder, auto, kind, options):
    """The model and its tokenizer, which are also in the folder."""
    torch.manual_seed(0)
    model = getattr(transformers, auto).from_config(transformers.AutoConfig.for_model(kind, **options)).eval()
    own = tokenizer(wraps=auto != "AutoModelForCausalLM")
    model.save_pretrained(folder)
    own.save_pretrained(folder)
    return model, transformers.AutoTokenizer.from_pretrained(folder)


def generated(model, own, prompt, **options):
    """What transformers gives for one prompt, greedily."""
    if isinstance(prompt, str):
        ids = own(prompt, return_tensors="pt")["input_ids"]
    else:
        ids = own.apply_chat_template(prompt, add_generation_prompt=True, return_tensors="pt")["input_ids"]
    options = {"do_sample": False, "num_beams": 1} | options
    (tokens,) = model.generate(ids, attention_mask=torch.ones_like(ids), **options)
    return own.decode(tokens[1 if model.config.is_encoder_decoder else ids.shape[1] :], skip_special_tokens=True)


class _Eager:
    """Stands for the compiled model of a recipe that has one method."""

    def __init__(self, recipe):
        self._method, self.input_names = recipe.methods["forward"], list(recipe.methods["forward"].inputs)
        self.files = {"tokenizer.json": recipe.tokenizer.to_str().encode()}

    @torch.no_grad()
    def __call__(self, *arrays):
        inputs = dict(zip(self.input_names, map(torch.tensor, arrays), strict=True))
        return [result.numpy() for result in self._method.function(inputs).values()]


def uncompiled(folder, task=None):
    """A pipeline that embeds, ranks or classifies in PyTorch, to test its recipe quickly."""
    recipe = tasks.prepare(Repository.open(folder), task, trust_remote_code=False)
    kind = {"embed": Embedder, "rank": Ranker, "classify": Classifier}[recipe.settings["task"]]
    return kind(_Eager(recipe), recipe.settings)
