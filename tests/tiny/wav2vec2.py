import json

from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCTC,
    Wav2Vec2CTCTokenizer,
    Wav2Vec2FeatureExtractor,
)

SYMBOLS = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ETAONIHSRDLUMWCFGYPBVK'XJQZ"]


def build(folder, kind="wav2vec2", large=False, head=True, **settings):
    """`large` is the layout of the large checkpoints: layer norms in the front end, and before each block."""
    config = AutoConfig.for_model(
        kind,
        vocab_size=len(SYMBOLS),
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=64,
        conv_dim=(8, 8, 8),
        conv_kernel=(20, 8, 8),
        conv_stride=(10, 8, 4),
        num_conv_pos_embeddings=16,
        num_conv_pos_embedding_groups=2,
        initializer_range=0.15,
        feat_extract_norm="layer" if large else "group",
        do_stable_layer_norm=large,
        ctc_loss_reduction="sum",
        **settings,
    )
    Wav2Vec2FeatureExtractor().save_pretrained(folder)
    (AutoModelForCTC if head else AutoModel).from_config(config).save_pretrained(folder)
    if head:
        (folder / "vocab.json").write_text(json.dumps({symbol: row for row, symbol in enumerate(SYMBOLS)}))
        Wav2Vec2CTCTokenizer(folder / "vocab.json").save_pretrained(folder)
