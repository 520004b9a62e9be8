"""The choice of a model, which needs no service."""

import csv
import json

import pytest

from tests import tiny
from tiletune.app.planning import job_plan, model_choice
from tiletune.app.planning.job_request import JobRequest
from tiletune.app.planning.job_settings import Choice
from tiletune.app.planning.model_choice import FOR_REPLIES, FOR_TEXT, LADDER, MULTILINGUAL
from tiletune.engine.data.reading import Source
from tiletune.engine.training.spec import Host, MemoryShare

SMALL, DEEPER, LONG, LARGE = (each.model for each in LADDER)
PROSE = ["My card has not arrived yet", "How do I change my password?", "The lamp came broken"]
ENGLISH = {
    "prose": PROSE,
    "tweets": ["@josé_m lol no way 😂😂 #blessed", "ugh mondays smh https://t.co/de/que", "yo ya boi is back, ty fam"],
    "keywords": ["reset password", "usb-c cable 2m", "Samsung Galaxy S21", "ibuprofen 200mg tablets", "refund"],
    "names": ["flights Los Angeles São Paulo", "book a table at Café du Monde", "play Beyoncé", "MIT ET AUX port"],
}
FOREIGN = {
    "German": ["Meine Karte ist noch nicht da", "Wie kann ich mein Passwort zuruecksetzen?"],
    "Spanish": ["No puedo entrar en mi cuenta", "Quiero cancelar el pedido"],
    "French": ["Je n'ai pas recu mon colis", "La lampe est cassée"],
    "Italian": ["Il pacco non arriva", "Voglio cambiare la password del mio conto"],
    "Portuguese": ["Meu cartão não chegou", "Quero cancelar o pedido"],
    "Dutch": ["Mijn pakket is niet aangekomen", "Hoe kan ik betalen?"],
    "Indonesian": ["Kartu saya belum sampai", "Bagaimana cara ganti sandi"],
    "Polish": ["Paczka nie dotarła", "Chcę zmienić hasło"],
    "Turkish": ["Kartım hâlâ gelmedi", "Şifremi unuttum"],
    "Finnish": ["Korttini ei ole saapunut", "Miten vaihdan salasanan"],
    "Vietnamese": ["Tôi chưa nhận được thẻ", "Đổi mật khẩu"],
    "Russian": ["Карта не пришла", "Сломался iPhone"],
    "Chinese": ["我的卡还没到", "怎么改密码"],
    "Japanese": ["カードが届きません", "パスワード変更"],
    "Arabic": ["لم تصل بطاقتي", "نسيت كلمة المرور"],
    "Hindi": ["मेरा कार्ड नहीं आया", "पासवर्ड कैसे बदलें"],
    "keywords": ["contraseña olvidada", "factura", "devolución pedido", "tarjeta bloqueada"],
}


def chosen(path, memory=64e9, **fields):
    settings = job_plan.resolve_at_once(JobRequest(training_file="file", **fields), None)
    inputs = model_choice.surveyed(job_plan.inputs_of(settings, {"training_file": Source(path, path.name)}, None))
    host = Host(threads=1, memory=MemoryShare(bytes=int(memory), holder="", cure=""))
    return model_choice.choose(inputs, settings, host).model


@pytest.fixture
def labelled(tmp_path):
    def write(texts, times=10):
        with (path := tmp_path / "rows.csv").open("w", encoding="utf-8", newline="") as file:
            rows = [(f"{text} {number}", "ab"[number % 2]) for number, text in enumerate(texts * times)]
            csv.writer(file).writerows([("text", "label"), *rows])
        return path

    return write


@pytest.mark.parametrize("kind", ENGLISH)
def test_english_gets_the_small_encoder(labelled, kind):
    assert chosen(labelled(ENGLISH[kind])) == SMALL


@pytest.mark.parametrize("language", FOREIGN)
def test_another_language_gets_the_multilingual_encoder(labelled, language):
    assert chosen(labelled(FOREIGN[language])) == MULTILINGUAL


def test_a_mixed_file_is_judged_by_all_its_rows_and_not_by_a_stray(labelled):
    assert chosen(labelled(PROSE * 800 + FOREIGN["German"] * 300, times=1)) == MULTILINGUAL
    assert chosen(labelled(FOREIGN["German"] * 20 + PROSE * 800, times=1)) == SMALL


def test_long_texts_get_a_long_window_unless_a_short_one_is_asked_for(labelled):
    path = labelled([*PROSE, *[f"{text}. " * 100 for text in PROSE]])
    assert chosen(path) == LONG
    assert chosen(path, hyperparameters={"sequence_length": 128}) == SMALL
    assert chosen(labelled(PROSE), hyperparameters={"sequence_length": 2048}) == LONG


def test_time_and_memory_allow_a_larger_encoder(labelled):
    path = labelled(PROSE)
    assert chosen(path, budget={"seconds": 1e-6}) == SMALL
    assert chosen(path, budget={"seconds": 1e9}) == LARGE
    assert chosen(path, memory=4e9, budget={"seconds": 1e9}) == DEEPER


def test_the_other_tasks_and_a_causal_option_get_a_causal_model(labelled, tmp_path):
    records = [{"prompt": f"Order {number} came late", "completion": json.dumps({"n": number})} for number in range(9)]
    (objects := tmp_path / "objects.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert chosen(tiny.SAMPLE) == FOR_TEXT
    assert chosen(tiny.SUPPORT) == chosen(objects) == FOR_REPLIES
    assert chosen(labelled(PROSE), data={"system": "Route it."}) == FOR_REPLIES


@pytest.mark.parametrize(
    ("models", "shared"), [((LARGE, SMALL), SMALL), ((SMALL, LONG), LONG), ((LONG, MULTILINGUAL), MULTILINGUAL)]
)
def test_a_sweep_takes_the_choice_that_serves_all_its_jobs(models, shared):
    assert model_choice.for_all([Choice(model, "so") for model in models]).model == shared
