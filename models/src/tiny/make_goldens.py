#!/usr/bin/env python3
"""Write goldens.safetensors: what transformers computes, in fp32, for the tiny checkpoints.

From the root of the checkout:

    cargo run -p inboard-models --example tiny -- FOLDER
    pip install torch transformers==5.27.1
    models/src/tiny/make_goldens.py FOLDER
"""

import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

# Longer than one 64-token DeltaNet chunk, and than the tiny Llama's unscaled context.
PROMPT = (
    "<|im_start|>user\nHow much disk space is free on the machine? Use df, then tell me in words.<|im_end|>\n"
)


def logits(folder: Path, ids: list[int]) -> torch.Tensor:
    model, report = AutoModelForCausalLM.from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        output_loading_info=True,
    )
    if report["missing_keys"]:
        sys.exit(f"{folder} lacks {report['missing_keys']}")
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0]


def main(root: Path) -> None:
    tokenizers = {
        kind: PreTrainedTokenizerFast(tokenizer_file=str(root / kind / "tokenizer.json"))
        for kind in ("hybrid", "qwen3", "llama")
    }
    # The Llama's vocabulary is the start of the others'.
    ids = tokenizers["llama"].encode(PROMPT)
    goldens = {"ids": torch.tensor(ids, dtype=torch.int32)}
    for kind, tokenizer in tokenizers.items():
        goldens[kind] = logits(root / kind, ids)[:, : len(tokenizer)].contiguous()
        print(kind, tuple(goldens[kind].shape), f"spread {goldens[kind].std():.2f}")
    save_file(goldens, Path(__file__).with_name("goldens.safetensors"))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
