"""OpenAI's own client against a real server."""

import math
from typing import get_args

import numpy as np
import openai
import pytest
import webvtt
from openai.types import AudioModel
from openai.types.audio import TranscriptionVerbose, TranslationVerbose
from tiny import babble
from tiny.adapters import write_adapter
from tiny.server import CLIP, hear_plainly, serving, wav

from voicefit import Recognizer
from voicefit.serve.context import Preferences

FILE = ("clip.wav", CLIP)


@pytest.fixture(autouse=True)
def plainly(monkeypatch):
    hear_plainly(monkeypatch)


@pytest.fixture(scope="module")
def adapter(tiny_base, tmp_path_factory):
    return write_adapter(tiny_base(), tmp_path_factory.mktemp("adapter"))


@pytest.fixture(scope="module")
def alone(adapter):
    return Recognizer(adapter=adapter, device="cpu", precision="fp32")


@pytest.fixture(scope="module")
def served(tiny_base, adapter, tmp_path_factory):
    with serving(tiny_base(), tmp_path_factory.mktemp("store")) as served:
        served.context.library.add("één stem", adapter)
        yield served


@pytest.fixture(scope="module")
def create(served):
    client = served.openai()
    return lambda **fields: client.audio.transcriptions.create(**{"model": "één stem", "file": FILE} | fields)


def test_a_speaker_and_the_base_give_the_recognisers_text(served, create, alone):
    own, base = alone.transcribe(CLIP).text, alone.with_adapter(None).transcribe(CLIP).text
    assert own != base
    assert create(temperature=0, chunking_strategy="auto").text == own
    sampled = create(temperature=1, response_format="verbose_json")
    assert sampled.text != own
    assert {segment.temperature for segment in sampled.segments} == {1}
    assert create(model=served.context.base).text == base
    assert create(response_format="text") == own + "\n"


def test_models_are_listed_and_retrieved(served):
    models = served.openai().models
    base, speaker = (model.id for model in models.list())
    assert (base.startswith("local:whisper"), "/" in base, speaker) == (True, False, "één stem")
    assert models.retrieve(served.context.base).id == base
    assert [models.retrieve(model.id) for model in models.list()] == models.list().data
    with pytest.raises(openai.NotFoundError):
        models.retrieve("nobody")


@pytest.mark.parametrize("model", ["whisper-1", "../x", "Één stem"])
def test_an_unknown_model_is_404(create, model):
    with pytest.raises(openai.NotFoundError) as caught:
        create(model=model)
    assert (caught.value.code, caught.value.param) == ("model_not_found", "model")


@pytest.mark.parametrize(
    "model", [*get_args(AudioModel), "gpt-live-transcribe", "gpt-realtime-whisper", "whisper-large-v3", ""]
)
def test_with_a_token_openais_names_mean_that_persons_adapter(served, create, model):
    client = served.openai(served.context.access.issue_token("één stem"))
    assert client.audio.transcriptions.create(model=model, file=FILE).text == create().text
    assert not model or client.models.retrieve(model).id == model


def test_openais_name_never_reaches_another_speaker_and_is_the_base_until_there_is_an_adapter(
    served, create, adapter
):
    library, token = served.context.library, served.context.access.issue_token("new")
    library.add("whisper-1", adapter)
    try:
        reply = served.post("whisper-1", key=token)
        assert reply.json()["text"] == create(model=served.context.base).text
        assert "no adapter yet" in reply.headers["Voicefit-Warning"]
        assert create(model="whisper-1").text == create().text != reply.json()["text"]
    finally:
        library.delete("whisper-1")


@pytest.mark.parametrize(
    ("fields", "warning"),
    [
        ({"include": ["logprobs"]}, "include left out"),
        ({"chunking_strategy": {"type": "server_vad", "threshold": 0.5}}, "server_vad"),
        ({"extra_body": {"chunking_strategy": '{"type": "server_vad"}'}}, "server_vad"),
        ({"languages": ["nl", "en"]}, "several languages"),
        ({"timestamp_granularities": ["word"]}, "timestamp_granularities left out"),
        ({"extra_body": {"vad_filter": False, "zoë; x": "1"}}, "vad_filter, zo%C3%AB%3B%20x left out"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_field_that_cannot_be_used_is_named_and_changes_nothing(served, create, fields, warning, stream):
    raw = served.openai().audio.transcriptions.with_raw_response
    reply = raw.create(model="één stem", file=FILE, stream=stream, **fields)
    assert warning in reply.headers["Voicefit-Warning"]
    assert (list(reply.parse())[-1] if stream else reply.parse()).text == create().text


def test_of_several_languages_without_the_adapters_one_is_detected(create):
    several, detected, alike, japanese = (
        create(response_format="verbose_json", **fields)
        for fields in (
            {"languages": ["nl", "ja"]},
            {"language": "auto"},
            {"languages": ["ja-JP", "ja"]},
            {"language": "ja"},
        )
    )
    assert (several, alike) == (detected, japanese)
    assert len({several.language, alike.language, "english"}) == 3


def test_verbose_json_has_every_documented_field(create, alone):
    expected = alone.transcribe(CLIP, word_times=True)
    both = create(response_format="verbose_json", timestamp_granularities=["word", "segment"])
    TranscriptionVerbose.model_validate(both.to_dict())
    assert (both.language, both.duration, both.text) == ("english", 1.0, expected.text)
    assert [word.to_dict() for word in both.words] == [
        w for s in expected.segments for w in s.to_json()["words"]
    ]
    assert all(each.tokens and -math.inf < each.avg_logprob < 0 for each in both.segments)
    plain = create(response_format="verbose_json")
    assert (plain.words, plain.segments) == (None, both.segments)
    assert create(response_format="verbose_json", timestamp_granularities=["word"]).segments is None


@pytest.mark.filterwarnings("ignore:deprecated")  # by OpenAI
def test_a_translation_uses_the_speakers_adapter_and_whispers_other_task(served, create, alone):
    client = served.openai(served.context.access.issue_token("één stem"))
    reply = client.audio.translations.create(model="whisper-1", file=FILE, response_format="verbose_json")
    assert (TranslationVerbose.model_validate(reply.to_dict()).language, reply.task) == (
        "english",
        "translate",
    )
    (expected,) = alone.stream(CLIP, alone.options("auto", translate=True))
    assert reply.text == expected.text
    translated, transcribed = (
        reply.segments[0],
        create(language="auto", response_format="verbose_json").segments[0],
    )
    assert translated.avg_logprob == pytest.approx(expected.log_probability, abs=1e-4)
    assert translated.avg_logprob != pytest.approx(transcribed.avg_logprob, abs=1e-4)


def test_subtitles(create):
    assert create(response_format="srt").startswith("1\n00:00:0")
    cues = webvtt.from_string(create(response_format="vtt"))
    assert len(cues) == len(create(response_format="verbose_json").segments) > 0


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"language": "nl"}, {"language": "nl"}),
        ({"languages": ["ja"]}, {"language": "ja"}),
        ({"prompt": "Said before."}, {"prompt": "Said before."}),
        ({"keywords": ["Zoë"]}, {"words": ["Zoë"]}),
    ],
)
def test_a_field_does_what_the_recognisers_option_does(create, alone, fields, options):
    own, plain = (create(response_format="verbose_json", **each) for each in (fields, {}))
    (expected,) = alone.transcribe(CLIP, **options).segments
    assert own.text == expected.text
    assert own.segments[0].avg_logprob == pytest.approx(expected.log_probability, abs=1e-4)
    assert (own.text, own.segments[0].avg_logprob) != (plain.text, plain.segments[0].avg_logprob)


def test_a_long_prompt_is_read_at_its_end_and_the_reply_says_so(served):
    prompts = ("one " + "word " * 20, "another " + "word " * 20, "word " * 20 + "more")
    replies = [served.post("één stem", prompt=prompt, response_format="verbose_json") for prompt in prompts]
    assert replies[0].json() == replies[1].json() != replies[2].json()
    assert "end of the prompt" in replies[0].headers["Voicefit-Warning"]
    assert "prompt" not in served.post("één stem", prompt="word", language="").headers["Voicefit-Warning"]


def test_personal_words_are_favoured(served, create, alone, monkeypatch):
    plain = create().text
    monkeypatch.setattr(
        served.context, "preferences_of", lambda name: Preferences(words=["Zoë"] * (name == "één stem"))
    )
    assert create().text == alone.transcribe(CLIP, words=["Zoë"]).text != plain


def test_a_stream_adds_up_to_the_text_of_a_recording_that_is_not_held_whole(create, alone):
    audio = wav(np.concatenate([np.pad(babble(1, seed), (0, 16000 * 20)) for seed in range(3)]))
    *deltas, done = create(file=("long.wav", audio), stream=True)
    assert len(deltas) > 1 and {event.type for event in deltas} == {"transcript.text.delta"}
    assert done.type == "transcript.text.done"
    assert "".join(event.delta for event in deltas) == done.text == alone.transcribe(audio).text


def test_a_failure_in_mid_stream_reaches_the_client(create, monkeypatch):
    monkeypatch.setattr("voicefit.recognizer.pieces.segments_of", None)
    with pytest.raises(openai.APIError, match="The server failed"):
        list(create(stream=True))


def test_silence_gives_no_text(create):
    silence = ("silence.wav", wav(np.zeros(16000)))
    assert create(file=silence, response_format="verbose_json").segments == []
    assert [event.text for event in create(file=silence, stream=True)] == [""]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"temperature": 1.5}, "temperature"),
        ({"response_format": "diarized_json"}, "response_format"),
        (
            {"timestamp_granularities": ["letter"], "response_format": "verbose_json"},
            "timestamp_granularities",
        ),
        ({"stream": True, "response_format": "srt"}, "stream"),
        ({"keywords": [str(number) for number in range(1001)]}, "keywords"),
        ({"file": ("clip.wav", b"not audio")}, "file"),
        ({"file": ("clip.wav", CLIP[:9000]), "stream": True}, "file"),
        ({"language": "xx"}, None),
    ],
)
def test_what_cannot_be_honoured_is_400(create, fields, param):
    with pytest.raises(openai.BadRequestError) as caught:
        create(**fields)
    assert (caught.value.type, caught.value.param) == ("invalid_request_error", param)


def test_malformed_requests_get_openais_error_shape(served):
    path, broken = "/v1/audio/transcriptions", {"Content-Type": "multipart/form-data; boundary=x"}
    replies = [
        served.http.post(path, json={"model": "één stem"}),
        served.http.post(path, files={"file": CLIP}),
        served.http.post(path, files={"model": (None, "één stem")}),
        served.http.post(path, content=b"nonsense", headers=broken),
        served.http.get(path),
        served.http.get("/nowhere"),
    ]
    assert [reply.status_code for reply in replies] == [400, 400, 400, 400, 405, 404]
    assert all(set(reply.json()["error"]) == {"message", "type", "param", "code"} for reply in replies)


@pytest.mark.filterwarnings("ignore:deprecated")
def test_another_family_is_served_and_does_without_what_it_cannot_use(tiny_base, tmp_path):
    base = tiny_base("wav2vec2")
    adapter = write_adapter(base, tmp_path / "adapter", "gc-lora", vocabulary=("É",))
    with serving(base, tmp_path / "store") as served:
        served.context.library.add("one", adapter)
        served.context.preferences_of = lambda name: Preferences(words=["声"])
        reply = served.post("one")
        assert reply.json()["text"] == Recognizer(adapter=adapter, precision="fp32").transcribe(CLIP).text
        assert "1 personal words" in reply.headers["Voicefit-Warning"]
        ignoring = served.post("one", prompt="Before.", temperature="0.2", **{"keywords[]": "字"})
        assert ignoring.json() == reply.json()
        for part in ("prompt left out", "temperature left out", "1 keywords"):
            assert part in ignoring.headers["Voicefit-Warning"]
        with pytest.raises(openai.BadRequestError, match="cannot translate"):
            served.openai().audio.translations.create(model="one", file=FILE)
