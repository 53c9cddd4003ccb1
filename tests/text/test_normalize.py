import json
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from voicefit.errors import VoicefitError
from voicefit.text import is_unspaced, normalizer, split_words
from voicefit.text.normalize import normalize_pair

default, verbatim, english = map(normalizer, ["default", "verbatim", "whisper-english"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Hello,  World!", "hello world"),
        ("Don’t say 'never'", "don't say never"),
        ("Uh, I I w- want the well-known one", "uh i i w want the well known one"),
        ("It is 3.5% of $1,000, at 10:30.", "it is 3.5 % of $ 1,000 at 10:30"),
        ("Cafe\u0301 ﬁne ＡＢＣ co\u00adoperate", "café fine abc cooperate"),
        ("İSTANBUL'DA IŞIK, Işık", "istanbul'da ışık ışık"),
        ("I like İzmir", "i like izmir"),
        ("sınır sinir", "sınır sinir"),
        ("Straße STRASSE", "strasse strasse"),
        ("你好，世界。", "你好 世界"),
        ("♪ … ?", ""),
    ],
)
def test_default_folds_case_and_punctuation_and_drops_no_word(text, expected):
    assert default(text) == expected


@pytest.mark.parametrize("text", ["नमस्ते दुनिया", "น้ำดื่มที่นี่", "தமிழ் மொழி", "مُحَمَّد", "tiếng việt"])
@pytest.mark.parametrize("normalize", [default, verbatim])
def test_marks_survive_in_every_script(text, normalize):
    assert normalize(text + "!") == text


@given(st.text(st.characters(max_codepoint=0x1FFF)))
def test_default_ignores_unicode_composition_and_is_idempotent(text):
    once = default(text)
    assert default(unicodedata.normalize("NFD", text)) == once == default(once)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("क्\u200dषमा", "क्षमा"),
        ("می\u200cروم", "میروم"),
        ("اين كتاب علي", "این کتاب علی"),
        ("كتـــاب ۱۲", "كتاب ١٢"),
        ("\ufefb \ufed3\ufef2", "لا في"),
        ("چاى", "چای"),
        ("അവന\u0d4d\u200d", "അവൻ"),
        ("হঠাত\u09cd\u200d", "হঠাৎ"),
        ("ශ්\u200dරී", "ශ්රී"),
        ("น\u0e4d\u0e49\u0e32", "น้ำ"),
        ("știință", "ştiinţă"),
        ("oʻzbek", "o'zbek"),
        ("ΟΔΟΣ", "οδος"),
        ("ｶﾞｲﾄﾞ", "ガイド"),
        ("\u1112\u1161\u11ab", "한"),
        ("Irmak", "ırmak"),
        ("KIZ Istanbul I", "kız istanbul i"),
        ("KIRIK ILIK", "Kırık Ilık"),
    ],
)
@pytest.mark.parametrize("name", ["default", "verbatim", "lenient"])
def test_one_spelling_in_other_code_points_is_equal(name, one, other):
    assert len(set(normalize_pair(name, one, other))) == len(set(normalize_pair(name, other, one))) == 1


@pytest.mark.parametrize(("one", "other"), [("sınır", "sinir"), ("على", "علي"), ("दिन", "दीन"), ("ça", "ca")])
def test_different_words_stay_different(one, other):
    assert len(set(normalize_pair("lenient", one, other))) == 2


@pytest.mark.parametrize(
    ("one", "other"),
    [("ذَهَبَ إِلَى", "ذهب الى"), ("שָׁלוֹם", "שלום"), ("ещё за́мок", "еще замок"), ("我們學習", "我们学习")],
)
def test_only_lenient_forgives_optional_marks_and_the_chinese_script(one, other):
    assert default(one) != default(other)
    assert normalizer("lenient")(one) == normalizer("lenient")(other)


@pytest.mark.parametrize(
    "tag",
    [
        "[noise]",
        "<unk>",
        "(laughs)",
        "[door slams]",
        "(upbeat music)",
        "{NOISE}",
        "(%HESITATION)",
        "++BREATH++",
        "（笑）",
        "[BLANK_AUDIO]",
    ],
)
def test_a_tag_is_no_word_but_in_verbatim(tag):
    assert default(f"go{tag}on") == "go on"
    assert len(verbatim(f"go {tag} on").split()) > 2


def test_words_in_brackets_are_words():
    assert (
        default("the UN (United Nations) if a < b and c > d [1]") == "the un united nations if a b and c d 1"
    )


def test_verbatim_keeps_cut_off_words_hyphens_and_tags():
    assert verbatim("Uh-huh, [Laugh] the b- b-ball <unk> -- yes.") == "uh-huh [laugh] the b- b-ball <unk> yes"


def test_none_changes_nothing():
    assert normalizer("none")("Uh, OK.") == "Uh, OK."


def test_an_unknown_normalizer_lists_the_known():
    with pytest.raises(VoicefitError, match="default, lenient, whisper-english, verbatim, none"):
        normalizer("basic")


AWKWARD = (
    "the cause kinda sorta dunno colour 5mm Mr. won't he's been uh (aside) [noise] one two hundred and "
    "a half point dollars cents $3.50 1,000 1.5 007 per cent twenty-first 1960s double oh minus naïve , . ’s"
)


@given(st.lists(st.sampled_from(AWKWARD.split()), max_size=25).map(" ".join))
def test_whisper_english_equals_transformers(text):
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    assert english(text) == EnglishTextNormalizer({"colour": "color", "mm": "hmm"})(text)


@pytest.mark.real
def test_whisper_english_has_the_checkpoints_spellings_and_agrees_on_real_text(data):
    from huggingface_hub import hf_hub_download
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    spellings = json.loads(Path(hf_hub_download("openai/whisper-tiny", "normalizer.json")).read_text())
    theirs = EnglishTextNormalizer(spellings)
    for text in [*spellings, *(data / "scoring/librispeech/ref.tsv").read_text().splitlines()[:500]]:
        assert english(text) == theirs(text)


def test_whisper_english_loads_no_network_code_and_no_torch():
    code = (
        "import sys; from voicefit.text import normalizer; print(normalizer('whisper-english')('Colour'));"
        "print({'torch', 'transformers', 'socket'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["color", "set()"]


def test_a_number_too_long_for_whisper_english_is_named():
    with pytest.raises(VoicefitError, match="cannot read a number"):
        english("9" * 5000)


@pytest.mark.parametrize(
    ("text", "unspaced"),
    [
        ("今日はいい天気です", True),
        ("我用 iPhone 打电话", True),
        ("สวัสดีครับ", True),
        ("안녕하세요 세계", False),
        ("The sign said 出口 above the door", False),
        ("", False),
    ],
)
def test_unspaced_scripts_are_recognised(text, unspaced):
    assert is_unspaced(text) is unspaced


def test_split_words_keeps_marks_and_punctuation_with_their_letter():
    assert split_words("Hello, 世界。 ที่นี่ don't") == ["Hello,", "世", "界。", "ที่", "นี่", "don't"]


@given(st.text("ab ,(「」。世あーที่\n"))
def test_split_words_loses_nothing_but_spaces(text):
    assert "".join(split_words(text)) == "".join(text.split())
