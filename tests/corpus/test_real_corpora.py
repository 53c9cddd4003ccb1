"""Every manifest of the real data converts with the counts its README gives, or is refused for a reason."""

import json
from dataclasses import replace

import pytest

from voicefit.corpus import convert, load_audio, read_corpus, require_clean, write_manifest
from voicefit.errors import VoicefitError

# path: utterances, of which labelled, of which with audio present
COUNTS = {
    "ami/ref.stm": (93, 93, 93),
    "ami/segments.jsonl": (93, 93, 93),
    "digits/test.csv": (300, 300, 300),
    "digits/train.csv": (900, 900, 900),
    "dutch-one-speaker/browser": (3, 0, 3),
    "dutch-one-speaker/test.jsonl": (240, 240, 240),
    "dutch-one-speaker/train.jsonl": (890, 890, 890),
    "fleurs/long.jsonl": (1, 1, 1),
    "fleurs/sentences.jsonl": (22, 22, 22),
    "formats/common_voice/coqui_common_voice.tsv": (5, 5, 0),
    "formats/lhotse/ami/cuts.json": (2, 2, 2),
    "formats/lhotse/libri/audio.json": (1, 0, 1),
    "formats/lhotse/libri/cuts.json": (1, 1, 1),
    "formats/lhotse/libri/cuts_multi.json": (1, 1, 0),
    "formats/lhotse/libri/cuts_no_feats.json": (1, 0, 1),
    "formats/lhotse/ljspeech/cuts.json": (2, 2, 2),
    "formats/ljspeech/metadata.csv": (2, 2, 2),
    "librispeech/test-other.jsonl": (50, 50, 50),
    "librispeech/unlabelled.jsonl": (84, 0, 84),
    "scoring/sctk/test.cantonese.stm": (3, 3, 0),
    "speechocean762/adults-test.jsonl": (320, 320, 320),
    "speechocean762/adults-train.jsonl": (1340, 1340, 1340),
    "speechocean762/children-test.jsonl": (640, 640, 640),
    "speechocean762/children-train.jsonl": (1160, 1160, 1160),
    "speechocean762/test/wav.scp": (960, 960, 960),
    "speechocean762/train/wav.scp": (2500, 2500, 2500),
}
LARGE = [name for name, counts in COUNTS.items() if counts[0] > 500]  # measuring their every clip is slow
SYNTHESISED = "synth.*runs no commands"
REFUSALS = {
    "ami/words.ctm": "times of single words",
    "formats/lhotse/ami/ES2011a_sups.jsonl.gz": "no recordings manifest",
    "formats/lhotse/libri/cuts_no_recording.json": "features but no recording",
    "formats/lhotse/supervision.ctm": "times of single words",
    "formats/lhotse/supervision.json": "no recordings manifest",
    "formats/lhotse/supervision_with_scores.ctm": "times of single words",
    **{
        f"formats/lhotse/{corpus}/{name}": SYNTHESISED
        for corpus in ("mini_librispeech", "mini_librispeech2")
        for name in ("wav.scp", "lhotse/recordings.jsonl.gz", "lhotse/supervisions.jsonl.gz")
    },
    **{f"scoring/librispeech/{name}.tsv": "no column of audio" for name in ("ref", "system-a", "system-b")},
    **{f"scoring/sctk/{name}.stm": "alternatives in braces" for name in ("lvc_ref", "lvc_refe")},
    **{f"scoring/sctk/{name}.ctm": "times of single words" for name in ("lvc_hyp", "test.cantonese")},
}


def test_no_manifest_is_left_out_of_these_tests(data):
    suffixes = (".jsonl", ".json", ".gz", ".csv", ".tsv", ".stm", ".ctm", ".scp")
    found = {path.relative_to(data).as_posix() for path in data.rglob("*") if path.suffix in suffixes}
    assert {name for name in found if "/base" not in name} <= COUNTS.keys() | REFUSALS.keys()


@pytest.mark.parametrize("name", LARGE)
def test_a_large_manifest_is_rewritten_with_the_right_counts(data, tmp_path, name):
    write_manifest(tmp_path / "out.jsonl", require_clean(read_corpus(data / name)))
    rows = require_clean(read_corpus(tmp_path / "out.jsonl"))
    assert (
        len(rows),
        sum(bool(row.text) for row in rows),
        sum(row.audio.is_file() for row in rows),
    ) == COUNTS[name]


@pytest.mark.parametrize("name", [name for name in COUNTS if name not in LARGE])
def test_a_manifest_converts_with_the_right_counts(data, tmp_path, name):
    utterances, labelled, present = COUNTS[name]
    result = convert(data / name, tmp_path / "out.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text(encoding="utf-8").splitlines()]
    assert len({row["id"] for row in rows}) == len(rows) == result.manifest.utterances == utterances
    assert sum("text" in row for row in rows) == labelled
    assert sum("duration" in row for row in rows) >= present
    problems = [fault.kind for fault in result.faults if fault.kind != "moved-audio"]
    assert problems == ["missing-audio"] * (utterances - present)


@pytest.mark.parametrize("name", REFUSALS)
def test_what_cannot_be_used_is_refused_with_its_reason(data, tmp_path, name):
    with pytest.raises(VoicefitError, match=REFUSALS[name]):
        convert(data / name, tmp_path / "out.jsonl")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("part", ["train", "test"])
def test_kaldi_and_jsonl_give_the_same_utterances(data, part):
    root = data / "speechocean762"
    listed = [
        row for age in ("children", "adults") for row in read_corpus(root / f"{age}-{part}.jsonl").utterances
    ]
    # The Kaldi folders state neither a language nor durations.
    expected = {row.id: replace(row, language=None, duration_s=None) for row in listed}
    assert {row.id: row for row in require_clean(read_corpus(root / part))} == expected
    assert not any(row.is_span for row in listed)


def test_stm_and_jsonl_give_the_same_spans(data):
    listed = [replace(row, tags={}) for row in read_corpus(data / "ami/segments.jsonl").utterances]
    assert set(read_corpus(data / "ami/ref.stm").utterances) == set(listed)


def test_lhotse_supervisions_are_spans_of_their_cuts_recording(data, tmp_path):
    first, second = rows = read_corpus(data / "formats/lhotse/ami/cuts.json").utterances
    assert (first.offset_s, first.text, first.language) == (1.46, "I'M ABIGAIL CLAFLIN", "en")
    assert len(load_audio(second)) == 16000
    write_manifest(tmp_path / "out.jsonl", rows)
    assert read_corpus(tmp_path / "out.jsonl").utterances == rows


def test_common_voice_keeps_its_speakers_language_and_votes(data):
    rows = read_corpus(data / "formats/common_voice").utterances
    assert len({row.speaker for row in rows}) == 2
    assert (rows[0].language, rows[0].tags) == ("en", {"up_votes": 3, "down_votes": 0})


def test_a_folder_of_several_corpora_names_them(data):
    with pytest.raises(VoicefitError, match=r"several corpora: test\.csv, train\.csv"):
        read_corpus(data / "digits")
