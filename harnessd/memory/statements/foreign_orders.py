"""Tells orders from other sentences, in languages other than English.

"Never push to main" and "I never got the mail" have the same cue, and only a grammar could part them all. So a
sentence with that cue counts as an order only if it has a verb of a developer's work, or the ending of a
request.
"""

import re

_ORDERS = re.compile(
    r"""\b(?:us[aeo]|utili[sz]|e[jx][eé]cut|esegu|lanc|corr[ae]\b|rod[ae]\b|ha[zg]|fa[çzi]|escri|escrev|écri|scriv
      | añad|agreg|adicion|ajout|aggiung|pon|colo[cq]|met[st]|sub[ae]|push|pouss|comm?it|borr|apag|supprim|elimin
      | modifi|toqu|touch|tocc|edit|mex|pregunt|pergunt|demand|chied|r[eéi]s?pond|prueb|test[ae]|revis|v[eé]rifi
      | format|document|a[ct]+ualiz|inclu|dej[ae]|deix|laiss|mant[eé]n|gard|instal|valid|favor|bitte
      | führ|schreib|nutz|benutz|verwend|nimm|mach|frag|füg|änder|lösch|prüf|antwort|lass|\w+führen
      | gebruik|schrijf|voer|draai|vraag|voeg|używ|uży|pisz|urucham|dodaw|pytaj|rób
      | gunakan|pakai|jalankan|tulis|jangan|dùng|chạy|viết|hãy|đừng|kullan|çalıştır\b|yaz|ekle|yap
      | пожалуйста|использ|запуска|пиш|коммит|пуш|добавля|делай|спрашива|трога|меняй|удаля|проверя
      | отвеча|форматир|обновля|став|оставля|храни|логир|використов|додава|роби|питай|استخدم|اكتب|شغل)
    | ください|[てで](?:ね|よ)?[。！]?$|こと|ように|使[うっわい]|[请用写跑加]|运行|提交|不要|必须|务必|一律
    | 세요|십시오|[해줘마써것라][.!]?$|사용|करो|करें|लिखो|मत|ให้|อย่า|ต้อง|ใช้""",
    re.IGNORECASE | re.VERBOSE,
)
_TELLS_OF_TROUBLE = re.compile(
    r"""\b(?:yo|eu|je|j['’]\w+|io|ich|ik|я|saya|tôi)\b
    | \b(?:immer\ (?:noch|wieder)|toujours\ pas|falla\w*|falha\w*|[eé]choue|plante|fehl\w*|stürzt
      | funktioniert|funciona\w*|пада\w+|работает)\b
    | 失败|报错|崩溃|失敗|落ち|クラッシュ|エラーに|실패|오류가""",
    re.IGNORECASE | re.VERBOSE,
)
_ASKS_FOR_WORK = re.compile(
    r"""^(?:añade|agrega|arregla|escribe|crea|adicione|corrija|escreva|crie|ajoute|corrige|écris|crée|aggiungi|correggi
      | scrivi|füge?|schreibe?|erstelle?|voeg|schrijf|dodaj|napraw|napisz|добавь|исправь|напиши|сделай|создай|додай
      | виправ|tambahkan|perbaiki|thêm|sửa|viết|أضف|اكتب)\s
    | (?:추가|작성|수정|구현)해\ ?(?:줘|주세요)\W*$ | (?:追加し|作成し|修正し|実装し|書い|直し)て(?:ください)?\W*$
    | \ (?:ekle|düzelt|yaz|लिखो|जोड़ो)\W*$""",
    re.IGNORECASE | re.VERBOSE,
)


def asks_for_work(sentence: str) -> bool:
    """Whether it asks that something be added, written or fixed."""
    return bool(_ASKS_FOR_WORK.search(sentence))


def is_an_order(sentence: str) -> bool:
    return bool(_ORDERS.search(sentence)) and not _TELLS_OF_TROUBLE.search(sentence)
