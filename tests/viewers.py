"""Tiny transformers models with random weights, saved as the Hub's are."""

import torch
import transformers as tf

from latentloom.diffusion.tokenizer import clip_tokenizer

WORDS = ["cat", "dog", "red", "sky"]
SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = SMALL | {"image_size": 32, "patch_size": 8}
SIZE = {"size": {"shortest_edge": 32}, "crop_size": 32}


def saved(folder, kind, config, processor):
    torch.manual_seed(0)
    model = kind(config)
    if kind is tf.BlipForConditionalGeneration:  # so that it says words, and no special tokens
        model.text_decoder.cls.predictions.decoder.bias.data[: -len(WORDS)] = -1000
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def resnet(folder):
    config = tf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    return saved(folder, tf.ResNetModel, config, tf.ConvNextImageProcessorPil())


def dino(folder):
    return saved(folder, tf.Dinov2Model, tf.Dinov2Config(**VISION), tf.BitImageProcessorPil(**SIZE))


def clip(folder):
    processor = tf.CLIPProcessor(tf.CLIPImageProcessorPil(**SIZE), clip_tokenizer())
    return saved(folder, tf.CLIPModel, tf.CLIPConfig(text_config=SMALL, vision_config=VISION), processor)


def blip(folder):
    vocabulary = {word: index for index, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
    ids = {"vocab_size": len(vocabulary), "bos_token_id": 2, "sep_token_id": 3, "initializer_range": 1.0}
    processor = tf.BlipProcessor(tf.BlipImageProcessorPil(size=32), tf.BertTokenizer(vocab=vocabulary))
    config = tf.BlipConfig(text_config=SMALL | ids, vision_config=VISION, initializer_range=1.0)
    return saved(folder, tf.BlipForConditionalGeneration, config, processor)
