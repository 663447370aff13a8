import pytest

from tertulia.knowledge import DocumentIndex, Teachability

# A text, another in its language, and words of the first in another form
TEXTS = {
    "arabic": ("وَصَلَ المهندسون بالسيارات إلى المدينة", "الطقس جميل هذا الصباح", "سيارات"),
    "chinese": ("公司每年给员工二十天带薪假期", "食堂中午十二点开门", "假期有几天"),
    "finnish": ("Avaimet ovat kirjastossamme", "Lounas alkaa kello yksi", "kirjaston"),
    "french": ("Un été à Orléans", "Le train part demain", "ETE"),
    "german": ("Die Haftpflichtversicherung zahlt", "Der Zug fährt morgen", "Versicherungen"),
    "greek": ("Οι λογαριασμοί πληρώθηκαν", "Το τρένο φεύγει αύριο", "ΛΟΓΑΡΙΑΣΜΟΣ"),
    "hebrew": ("הילדים למדו בספרייה", "הרכבת יוצאת מחר", "ספרייה"),
    "hindi": ("कर्मचारियों को छुट्टी मिलती है", "ट्रेन कल जाएगी", "कर्मचारी"),
    "japanese": ("会議室の鍵はＡ７０番です", "電車は明日出発します", "a70"),
    "korean": ("휴가는 일년에 이십일입니다", "기차가 내일 떠납니다", "휴가를"),
    "russian": ("Ключи лежат в библиотеке", "Поезд уходит завтра", "библиотеками"),
    "swahili": ("Wanafunzi wanasoma vitabu", "Treni itaondoka kesho", "mwanafunzi"),
    "thai": ("พนักงานได้วันหยุดปีละยี่สิบวัน", "รถไฟออกพรุ่งนี้", "มีวันหยุดกี่วัน"),
    "turkish": ("IŞIKLARIMIZ kapalı", "Tren yarın kalkıyor", "ışıklar"),
    "numbers": ("Area 83,190,556²", "Area 83,190,5562", "556"),
}


def test_keywords_alone_find_other_forms_of_a_word_in_any_script(write):
    for language, (wanted, other, _) in TEXTS.items():
        write(f"docs/{language}-a.txt", other)
        write(f"docs/{language}-b.txt", wanted)
    index = DocumentIndex("docs", embedder=lambda texts: [[1]] * len(texts))
    found = {language: index.search(query)[0].text for language, (_, _, query) in TEXTS.items()}
    assert found == {language: wanted for language, (wanted, _, _) in TEXTS.items()}


def test_a_keyword_decides_between_two_passages(write):
    write("parts.txt", "Part K1 is in stock.\nPart K2 is in stock.")
    index = DocumentIndex("parts.txt", by_line=True, embedder=lambda texts: [[1, "K2 is" in text] for text in texts])
    assert index.search("K2")[0].place == "line 2"


def test_a_code_outweighs_an_ordinary_word(write):
    write("notes.txt", "Fault 12df-321a is open.\nThe comment is short.\n" + "Nothing here.\n" * 9)
    index = DocumentIndex("notes.txt", by_line=True, embedder=lambda texts: [[1]] * len(texts))
    assert index.search("comment 12df-321a")[0].place == "line 1"


@pytest.mark.parametrize(
    "question", ["我可以带狗来上班吗？", "Можно привести щенка на работу?", "هل يمكنني إحضار كلبي؟"]
)
def test_a_question_finds_a_passage_in_another_language(docs, question):
    assert DocumentIndex(docs).search(question)[0].source == "docs/pets.md"


def test_memories_are_recalled_across_languages():
    teachability = Teachability()
    for text in ("我的猫叫小米。", "我们每周二发布新版本。"):
        teachability.remember(text)
    for question in ("我的猫叫什么名字？", "Как зовут мою кошку?"):
        assert [text for _, text, _ in teachability.memo_store.get_related_memos(question, 5, 1.5)] == [
            "我的猫叫小米。"
        ]
