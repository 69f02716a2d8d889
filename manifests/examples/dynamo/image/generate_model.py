"""Write a tokenizer and a config to the directory in argv[1]. The mocker needs no weights."""

import json
import sys
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers

VOCABULARY_SIZE = 4096
SPECIAL_TOKENS = ["<unk>", "<s>", "</s>"]


def write_model(output_directory: Path) -> None:
    output_directory.mkdir(parents=True)
    tokens = SPECIAL_TOKENS + [f"t{index}" for index in range(len(SPECIAL_TOKENS), VOCABULARY_SIZE)]
    tokenizer = Tokenizer(models.WordLevel({token: index for index, token in enumerate(tokens)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    tokenizer.save(str(output_directory / "tokenizer.json"))
    files = {
        "config.json": {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "bos_token_id": 1,
            "eos_token_id": 2,
            "hidden_size": 64,
            "max_position_embeddings": 8192,
            "num_attention_heads": 1,
            "num_hidden_layers": 1,
            "vocab_size": VOCABULARY_SIZE,
        },
        "tokenizer_config.json": {
            "bos_token": "<s>",
            "eos_token": "</s>",
            "chat_template": "{% for message in messages %}{{ message.content }} {% endfor %}",
        },
    }
    for file_name, content in files.items():
        (output_directory / file_name).write_text(json.dumps(content))


if __name__ == "__main__":
    write_model(Path(sys.argv[1]))
