import pytest

from bellwire.common.locales import normalize_locale


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" pt_br ", "pt-BR"),
        ("PT", "pt"),
        ("de_DE.UTF-8", "de-DE"),
        ("ZH_hant_tw", "zh-Hant-TW"),
        ("es-419", "es-419"),
        ("iw_IL", "he-IL"),
        ("ca-es-Valencia", "ca-ES-valencia"),
        ("fr_FR@calendar=japanese", "fr-FR"),
        ("zh-Hans_US@rg=cnzzzz;numbers=hanidec", "zh-Hans-US"),
        ("sr_RS.UTF-8@latin", "sr-Latn-RS"),
        ("de_DE@euro", "de-DE"),
        ("zh_TW_#Hant", "zh-Hant-TW"),
        ("sr__#Latn", "sr-Latn"),
        ("zh_CN_#Hans_u-fw-mon", "zh-Hans-CN"),
        ("en_US_#u-fw-mon-mu-celsius", "en-US"),
        ("de-DE-u-ca-gregory-co-phonebk-fw-mon-hc-h23-nu-latn", "de-DE"),
    ],
)
def test_normalize_locale_returns_canonical_tag(text, expected):
    assert normalize_locale(text) == expected


@pytest.mark.parametrize("text", ["", "english", "e", "en-", "en US", "en\0", "en" + "-a" * 40])
def test_normalize_locale_malformed_tag_raises(text):
    with pytest.raises(ValueError, match="is not a language tag"):
        normalize_locale(text)
