"""Tiny encoders with random weights, and work orders that even they can learn."""

import json
import string

import numpy as np

SMALL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
WORDS = {"Part": ["pump", "air filter", "水泵"], "State": ["leaks", "worn out", "漏水"], "Action": ["replace", "更换"]}
FILLERS = ["the", "again", "today", "了"]


def write_encoder(folder, architecture="bert", seed=0):
    import torch
    import transformers

    words = " ".join([*FILLERS, *(word for words in WORDS.values() for word in words)])
    pieces = {*(word for word in words.split() if word.isascii()), *words.replace(" ", ""), *string.ascii_lowercase}
    pieces |= {*string.digits, *(f"##{character}" for character in string.ascii_lowercase + string.digits)}
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(pieces)]
    sizes = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.AutoConfig.for_model(architecture, vocab_size=len(vocabulary), pad_token_id=0, **sizes)
    torch.manual_seed(seed)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    tokenizer = transformers.BertTokenizer({piece: n for n, piece in enumerate(vocabulary)}, do_lower_case=False)
    tokenizer.save_pretrained(folder)
    return folder


def work_orders(count, seed=0, types=tuple(WORDS)):
    """doccano records. Every type occurs in the texts, and only `types` are labelled."""
    random = np.random.default_rng(seed)
    records = []
    for _ in range(count):
        text, labels = "", []
        for name in map(str, random.permutation(list(WORDS))):
            text += "".join(f"{filler} " for filler in random.choice(FILLERS, random.integers(3)))
            word = random.choice(WORDS[name])
            if name in types:
                labels.append([len(text), len(text) + len(word), name])
            text += f"{word} "
        records.append({"text": text.strip(), "label": labels})
    return records


def with_links(record, types=("of", "on")):
    """One of `work_orders`, with these of its links: the state is `of` the part, and the action is `on` it."""
    at = {label[2]: place for place, label in enumerate(record["label"])}
    links = [(at[head], at["Part"], name) for head, name in (("State", "of"), ("Action", "on")) if head in at]
    return linked_record(*(link for link in links if link[2] in types), text=record["text"], spans=record["label"])


def write_orders(path, *arguments, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(record)}\n" for record in work_orders(*arguments, **options)))
    return path


LINKED_TEXT = "pump seal leaks"
LINKED_SPANS = [(0, 4, "Part"), (5, 9, "Part"), (10, 15, "State")]


def linked_record(*relations, text=LINKED_TEXT, spans=LINKED_SPANS, **more):
    """A line of doccano. Each relation is two positions in `spans` and a type."""
    entities = [{"id": 7 + n, "start_offset": s, "end_offset": e, "label": t} for n, (s, e, t) in enumerate(spans)]
    links = [{"from_id": 7 + head, "to_id": 7 + tail, "type": name} for head, tail, name in relations]
    return {"text": text, "entities": entities, "relations": links, **more}
