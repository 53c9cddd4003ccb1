import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import (
    GenerationConfig,
    WhisperConfig,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
    WhisperTokenizer,
)


def build(folder, english=False, mel_bins=80, languages=("en", "nl", "ja"), positions=64, stops=False):
    controls = ["translate", "transcribe", "startoflm", "startofprev", "nocaptions", "notimestamps"]
    special = [f"<|{name}|>" for name in ("endoftext", "startoftranscript", *languages, *controls)]
    ids = {token: index for index, token in enumerate([*sorted(ByteLevel.alphabet()), *special])}
    WhisperTokenizer(vocab=ids, merges=[], extra_special_tokens=special[1:]).save_pretrained(folder)
    WhisperFeatureExtractor(feature_size=mel_bins).save_pretrained(folder)
    end = ids["<|endoftext|>"]
    tokens = {
        "decoder_start_token_id": ids["<|startoftranscript|>"],
        "bos_token_id": end,
        "eos_token_id": end,
        "pad_token_id": end,
    }
    config = WhisperConfig(
        vocab_size=len(ids),
        num_mel_bins=mel_bins,
        d_model=32,
        encoder_layers=2,
        decoder_layers=2,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=64,
        decoder_ffn_dim=64,
        max_target_positions=positions,
        init_std=0.15,
        begin_suppress_tokens=None,
        **tokens,
    )
    model = WhisperForConditionalGeneration(config)
    if stops:  # from the 16th position on, the decoder's state points at the end token
        decoder, direction = model.model.decoder, torch.randn(config.d_model)
        decoder.embed_tokens.weight.data[end] = config.init_std * direction
        decoder.embed_positions.weight.data[15:] += 5 * direction
    multilingual = {
        "lang_to_id": {f"<|{code}|>": ids[f"<|{code}|>"] for code in languages},
        "task_to_id": {task: ids[f"<|{task}|>"] for task in ("translate", "transcribe")},
    }
    model.generation_config = GenerationConfig(
        is_multilingual=not english,
        no_timestamps_token_id=ids["<|notimestamps|>"],
        begin_suppress_tokens=[ids["Ġ"], end],
        suppress_tokens=[ids["["], ids["]"], *range(end + 1, len(ids))],
        **tokens,
        **({} if english else multilingual),
    )
    model.save_pretrained(folder)
