"""Memory in other languages than English. The cases are in languages.txt."""

import uuid
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import pytest

from harness_client.hosts import events
from harness_protocol.conversations import ReportEvent
from harness_protocol.daemon import MULTILINGUAL_EMBEDDER
from harnessd.memory import terms
from harnessd.memory.languages import detection, stemming
from harnessd.memory.statements import remarks, replacing
from harnessd.memory.statements.prompts import read_prompt


@dataclass
class Cases:
    related: dict = field(default_factory=dict)  # a prompt for each memory
    routine: list = field(default_factory=list)
    none: list = field(default_factory=list)


def read_cases():
    by_language = {}
    for line in Path(__file__).with_name("languages.txt").read_text(encoding="utf-8").splitlines():
        kind, _, prompts = line.partition(": ")
        if line.startswith("["):
            cases = by_language[line.strip("[]")] = Cases()
        elif kind in ("routine", "none"):
            getattr(cases, kind).extend(prompts.split(" ? "))
        elif line and not line.startswith("#"):
            memory, prompt = line.split(" ? ")
            cases.related[memory] = prompt
    return by_language


CASES = read_cases()


def injected(recall, prompt):
    """What the hook gives a new conversation for its first prompt."""
    event = {
        "session_id": uuid.uuid4().hex,
        "cwd": recall.cwd,
        "hook_event_name": "UserPromptSubmit",
        "prompt": prompt,
    }
    report = events.make_report("claude", event) | {"id": uuid.uuid4().hex}
    with recall.world.client() as client:
        return client.call(msgspec.convert(report, ReportEvent)).context


@pytest.mark.thorough
def test_of_ten_memories_a_related_prompt_gets_its_own_and_an_unrelated_one_none(recall, tmp_path):
    for language, cases in CASES.items():
        project = recall.at(tmp_path / language)
        for memory in cases.related:
            project.remember(memory)
        # Half of the languages are searched in the index, and the rest mostly in the overlay.
        if language < "ko":
            project.wait()
        missed = [
            prompt for memory, prompt in cases.related.items() if memory not in injected(project, prompt)
        ]
        assert len(missed) <= 0.3 * len(cases.related), missed
        unrelated = cases.routine + cases.none
        noisy = {prompt: got for prompt in unrelated if (got := injected(project, prompt))}
        assert len(noisy) <= 0.1 * len(unrelated), noisy


@pytest.mark.thorough
def test_an_english_models_similarity_counts_only_between_english_texts(hybrid):
    # The stand-in model finds these all alike, by their function words.
    russian = "Если это так, тогда счета уходят в архив"
    english = "The automobile is in the garage"
    for text in (
        russian,
        english,
        "Quand nous sommes dans cette phase, les factures partent",
        "car 只有 我们 可以 的时候",
    ):
        hybrid.remember(text)
    hybrid.wait("embedded")
    assert hybrid.context("если это так, тогда почему небо синее").text == ""
    assert hybrid.context("quand nous sommes dans cette ville, où manger").text == ""
    assert [(hit.text, hit.similarity) for hit in hybrid.hits("куда уходит счёт")] == [(russian, None)]
    assert hybrid.texts("where is the vehicle")[0] == english
    assert not [text for text in hybrid.texts("where is the vehicle") if "我们" in text]
    advice = " ".join(hybrid.world.hctl("doctor", status=None).stdout.split())
    assert "75% of your latest" in advice and f'embedder = "{MULTILINGUAL_EMBEDDER}"' in advice


@pytest.mark.thorough
def test_a_query_that_shows_no_language_is_read_in_the_projects(recall, tmp_path):
    pallets = "Die Paletten dürfen nicht nass werden"
    english = recall.at(tmp_path / "english")
    english.remember("The palettes are in the theme")
    english.remember("Ask the importer about the Palettengewicht")
    recall.remember(pallets)
    recall.remember("Мы храним это в UserRepository")
    for _ in ("in the overlay", "in the index"):
        assert recall.texts("Palettengewicht") == [pallets]
        assert len(english.texts("Palettengewicht")) == 1
        assert len(recall.texts("what is in the user repositories")) == 1
        recall.wait()
    assert "not in English" not in recall.world.hctl("doctor", status=None).stdout


@pytest.mark.parametrize("language", CASES)
def test_everyday_prompts_are_routine_and_others_are_not(language):
    cases = CASES[language]
    assert [prompt for prompt in cases.routine if not read_prompt(prompt).is_routine] == []
    assert [prompt for prompt in cases.related.values() if read_prompt(prompt).is_routine] == []


@pytest.mark.parametrize(
    "text",
    [
        "Take care!",
        "num threads",
        "warn once",
        "go ci",
        "sin cos tan",
        "os.path.join in du -la",
        "Ask José and Zoë about the café in São Paulo",
        "What does 環境 mean in this error?",
        "die on EOF",
        "",
    ],
)
def test_english_is_not_taken_for_another_language(text):
    assert not detection.guess(text).is_not_english


@pytest.mark.parametrize(
    ("language", "word", "other", "are_kin"),
    [
        ("de", "Lieferschein", "Lieferscheinen", True),
        ("de", "Palettengewicht", "Gewicht", True),
        ("de", "Preis", "Presse", False),
        ("es", "validación", "validar", True),
        ("es", "factura", "factor", False),
        ("tr", "müşteriye", "müşterilerimizin", True),
        ("pl", "fakturę", "fakturami", True),
        ("id", "mengirim", "dikirimkan", True),
        ("ru", "файла", "файлы", True),
        ("ru", "корзиной", "корзины", True),
        ("ru", "рахунків", "рахунки", True),
        ("ar", "بالتقارير", "تقرير", True),
        ("hi", "तस्वीरें", "तस्वीर", True),
    ],
)
def test_forms_of_a_word_are_kin(language, word, other, are_kin):
    [term], [other_term] = terms.of_text(word), terms.of_text(other)
    is_looked_up = other_term.startswith(tuple(stemming.starts_of_forms(term, language)))
    assert (is_looked_up and stemming.likeness(term, other_term, language) > 0) == are_kin


@pytest.mark.parametrize(
    ("earlier", "later", "rule"),
    [
        (
            "We cachen de pagina's in Varnish",
            "We gebruiken Varnish niet meer, nu Fastly",
            "Vanaf nu altijd commits in het Engels schrijven",
        ),
        (
            "Strony cachujemy w Varnish",
            "Zamiast Varnish używamy teraz Fastly",
            "Od teraz zawsze pisz commity po angielsku",
        ),
        (
            "Сторінки кешуємо у Varnish",
            "Ми відмовилися від Varnish, тепер Fastly",
            "Відтепер завжди пиши коміти англійською",
        ),
        (
            "Sayfaları Varnish ile önbelleğe alıyoruz",
            "Artık Varnish yerine Fastly kullanıyoruz",
            "Bundan sonra commit mesajlarını İngilizce yaz",
        ),
        (
            "Halaman di-cache dengan Varnish",
            "Kita tidak lagi memakai Varnish, sekarang Fastly",
            "Mulai sekarang selalu tulis commit dalam bahasa Inggris",
        ),
        (
            "Chúng ta cache trang bằng Varnish",
            "Không còn dùng Varnish nữa, chuyển sang Fastly",
            "Từ giờ luôn viết commit bằng tiếng Anh",
        ),
        (
            "نخزن الصفحات في Varnish",
            "لم نعد نستخدم Varnish، انتقلنا إلى Fastly",
            "من الآن اكتب رسائل commit بالإنجليزية دائما",
        ),
        (
            "हम पेज Varnish में कैश करते हैं",
            "अब हम Varnish की जगह Fastly इस्तेमाल करते हैं",
            "अब से कमिट संदेश हमेशा अंग्रेज़ी में लिखो",
        ),
        (
            "เราแคชหน้าเว็บด้วย Varnish",
            "เลิกใช้ Varnish แล้ว เปลี่ยนไปใช้ Fastly",
            "ต่อไปนี้เขียนข้อความคอมมิตเป็นภาษาอังกฤษเสมอ",
        ),
        (
            "페이지는 Varnish로 캐시합니다",
            "Varnish 대신 Fastly를 사용합니다",
            "앞으로 커밋 메시지는 항상 영어로 작성해",
        ),
        (
            "On met les pages en cache dans Varnish",
            "On n'utilise plus Varnish, on passe à Fastly",
            "Désormais écris toujours les commits en anglais",
        ),
        ("短信用阿里云发送", "阿里云不用了，换成腾讯云", "以后都用英文写提交信息"),
    ],
)
def test_reversals_and_standing_instructions_are_read(earlier, later, rule):
    assert replacing.replaces(later, earlier)
    assert list(remarks.find(rule, is_feedback=False))
    assert not list(remarks.find(earlier, is_feedback=False))


@pytest.mark.parametrize(
    "text", ["ngày mai thời tiết Hà Nội thế nào", "nie działa logowanie na stronie", "die Frist endet im Mai"]
)
def test_another_languages_never_makes_no_rule(text):
    assert remarks.Strength.STANDING not in [remark.strength for remark in remarks.find(text)]
