"""The words that say little of a text's subject, by language. Model-written.

`stem-` stands for the stem with any short ending, and `_` for a space. Case and accents do not count, except in
Vietnamese. English has its lists in `terms` and `statements.common_words`.
"""

from typing import NamedTuple


class WordLists(NamedTuple):
    """One language's common words. Those written in full in the first two lists are also signs of the language."""

    function: str  # words of grammar, and fillers such as "thanks"
    plain: str = ""  # verbs and the like that any request may have: add, show, wrong
    work: str = ""  # what any programmer's day is about: test, branch, file, data, time
    subjects: str = ""  # in a script without spaces: words that only look as if they held one of the above


# Programmers say these in English, whatever their language.
BORROWED_WORK = """
    branch- bug- build- ci code commit- debug- diff- error- fix- import- issue- lint- log logs main master merge- pr
    pull push- readme rebase- refactor- repo review- squash- stash- status test tests todo typo-"""

WORD_LISTS = {
    "es": WordLists(
        function="""a al algo algún alguna algunos ahí ahora allí antes aquí así aún bien bueno cada casi como con cual
        cuáles cuando cuánto cuánta cuántos cuántas da dale de debe deben debo debemos debería del desde después donde
        durante e el ella ellos en entonces entre era eres es esa ese eso esos esta están estamos estas este esto estos
        estoy favor fue genial gracias ha han has hasta hay he hemos hola hoy la las le les listo lo los luego más me
        menos mi mis mismo mucho muchas muy nada ni no nos nosotros nuestra nuestro nuestros nunca o otra otro para
        perfecto pero poco podemos podrías por porque puede pueden puedes puedo que quién se ser si siempre sin sobre
        solo son su sus también tan te tenemos tengo tiene tienen toda todas todavía todo todos tras tu tus un una unas
        uno unos va vale vamos vez y ya yo adelante""",
        plain="""añade añad- agrega agreg- arregla arregl- borra borrar busca cambia cambiar corre correr corrige
        corregir crea crear dame deja deshaz dime ejecuta ejecut- elimina eliminar escribe escribir explica explíca-
        funciona funcionan haz hazlo hace hacer hacemos hago hecho hiciste implementa implementar intenta inténtalo
        lanza mira muestra muéstra- mostrar necesito necesit- pasa pasan pon poner quiero quita quitar renombra revisa
        revisar revierte resume sigue seguir continúa continuar sube subido usa usar usamos uso ver comprueba actualiza
        mejor mal nuevo nueva último última grande diferencia cosa cosas ayuda ayúdame parece significa recomienda""",
        work="""prueba pruebas rama ramas archivo- fichero- código función funciones variable variables línea líneas
        cambio cambios comentario- fallo- falla fallan errata nombre proyecto clase método
        trabajo tiempo día días año años hora horas dato datos usuario usuarios número valor lista sistema parte forma
        manera dos tres""",
    ),
    "pt": WordLists(
        function="""a à agora aí ainda algo algum alguma antes ao aos apenas após aqui as assim até beleza bem boa bom
        cada com como da das de depois deve devem devo devemos do dos durante e é ela ele eles em entre então era essa
        esse esta está estão estamos este eu favor foi há hoje isso isto já lá lhe mais mas me menos mesmo meu minha
        muito na nada não nas nem nesse nessa neste nesta no nos nós nossa nosso num numa nunca o obrigado obrigada
        olá onde os ótimo ou outra outro para pela pelo perfeito pode podem podemos por porque posso pouco pra pro
        qual quais quando quanto quanta quantos quantas que quem são se sem sempre ser seu sim só sobre sua também
        tem têm temos tenho toda todas todo todos tudo um uma umas uns vai valeu vamos vez você gente""",
        plain="""adiciona adicion- ajuda apaga apague atualiza atualize coloca coloque conserta continua continuar
        corrig- corrija cria crie criar deixa deixe desfaz desfaça escreve escreva execut- explica explique faz faça
        fazer faço fez feito fica ficam funciona implementa implemente mostra mostre muda mude mudar olha preciso
        precis- quero remova renomeia renomeie revisa roda rode rodar segue tenta tente usa usar usamos ver verifica
        verifique melhor novo nova último última maior diferença coisa parece significa acontece""",
        work="""teste testes arquivo- ficheiro- código função funções variável variáveis linha linhas mudança-
        alteração alterações comentário- erro erros falha- nome projeto classe método
        trabalho tempo dia dias ano anos hora horas dado dados usuário- número valor lista sistema parte forma dois
        duas três""",
    ),
    "fr": WordLists(
        function="""à ai alors après as au aucun aujourd hui aussi autre aux avant avec avez avoir avons bien bon
        bonjour c ça ce cela ces cet cette chaque chez combien comme comment d dans de déjà depuis des doit doivent
        dois donc du elle elles en encore entre est et étaient était été être faut ici il ils j jamais je jusqu l la le
        les leur leurs lors lui m ma maintenant mais me même merci mes moi moins mon n ne non nos notre nous on ont ou
        oui par parfait pas pendant peu peut peuvent peux plaît plus pour pourquoi pouvez qu quand que quel quelle
        quelles quels qui quoi rien s sa sans se ses si son sont sous suis super sur t ta te tes toi ton toujours tous
        tout toute toutes très trop tu un une va vas vers voilà vos votre vous y accord stp svp fois sommes êtes""",
        plain="""affiche aide ajoute ajout- annule changer continuer corrige corrig- crée créer dis donne écris écrire
        enlève essaie exécute explique expliqu- fais faire fait faites fonctionne implémente lance lancer relance
        marche mets mettre montre passe regarde renomme résume supprime supprimer utilise utilis- vérifie vérifier
        veux voir besoin mieux nouveau nouvelle dernier dernière grand différence chose""",
        work="""fichier- fonction fonctions variable variables ligne lignes modification- changement- commentaire-
        erreur- faute nom projet classe méthode poussé pousse
        travail temps jour jours an ans année- heure- donnée- utilisateur- nombre numéro valeur liste système partie
        façon cas deux trois""",
    ),
    "it": WordLists(
        function="""a abbiamo ad adesso agli ai al all alla alle allora anche ancora avanti bene c che chi ci ciao come
        con cosa così cui da dal dalla degli dei del dell della delle deve devo devono di dobbiamo dopo dove durante e è
        ed favore fra già gli grazie ha hai hanno ho i il in io l la le lo ma mai meno mi mia mio molto ne negli nei
        nel nell nella nelle niente no noi non nostra nostro o oggi ogni ora ottimo per perché perfetto più po poi
        possiamo posso possono prima può puoi qual quale quali quando quanta quante quanti quanto quella quello questa
        queste questi questo qui se sempre senza si sì sia siamo solo sono sta su sua sui sul sulla suo ti tra tu tutte
        tutti tutto un una uno va vai viene vengono essere volta""",
        plain="""aggiungi aggiung- aggiorna aiutami annulla cambia cambiare continua controlla correggi crea creare
        dimmi elimina esegui eseguire fa fai fammi fare fatto facciamo funziona guarda implementa lancia metti mostra
        mostrami procedi riprova rimuovi rinomina scrivi scrivere serve sistema spiega spiegami togli usa usare usiamo
        vedere verifica voglio meglio nuovo nuova ultimo ultima grande differenza succede""",
        work="""file codice funzione funzioni variabile variabili riga righe modifica modifiche commento commenti refuso
        nome progetto classe metodo
        lavoro tempo giorno giorni anno anni ore dato dati utente utenti numero valore lista parte modo caso due tre""",
    ),
    "de": WordLists(
        function="""ab aber alle allen alles als also am an auch auf aus bei beim bin bis bitte da damit danke dann darf
        das dass dein dem den denn der des dich die dies diese diesem diesen dieser dieses dir doch du durch dürfen ein
        eine einem einen einer eines er es etwas für ganz genau gibt gut habe haben hallo hast hat heute hier ich ihr
        im immer in ins ist ja jede jeden jeder jetzt kann kannst kein keine keinen komplett können mal man mehr mein
        meine mich mir mit muss müssen nach nein nicht nichts nie noch nochmal nun nur ob oder ohne oft passt pro s
        schon sehr sein sich sie sind so soll sollen sollte super über um und uns unser unsere unseren unter viel viele
        vom von vor wann war warum was weil weiter welche welchem welchen welcher welches wenn wer werden wie wieder
        wieso wir wird wo wohin wurde zu zum zur zurück zwischen hinzu""",
        plain="""änder ändere ändern bau baue benenne benutze benutzen brauche brauchen entferne entfernen erkläre
        erklär- erstelle erstell- füg füge führ führe funktioniert geht gemacht gib hilf implementiere korrigiere lass
        lösch lösche mach mache machen nutze nutzen passiert prüf prüfe rückgängig schau schreib schreibe schreiben
        starte versuch versuche verwende verwenden zeig zeige behebe besser neu neue neuen neues letzte letzten größer
        unterschied lange""",
        work="""datei dateien funktion funktionen variable variablen zeile zeilen änderung- kommentar- fehler tippfehler
        name namen projekt klasse methode gepusht
        arbeit zeit tag tage tagen jahr jahre jahren stunde- daten nutzer benutzer zahl wert werte liste system teil
        fall zwei drei""",
    ),
    "nl": WordLists(
        function="""aan af al alle alleen alles als alsjeblieft altijd bedankt ben bij daar dan dank dankjewel dat de
        deze die dit door dus een eens elke en er even geen goed graag haar heb hebben hebt heeft het hier hij hoe
        hoeveel hoi iets ik in is ja je jij kan kun kunnen maar mag me meer met mij mijn moet moeten mogen na naar nee
        niet niets nog nooit nu of om ons onze ook op over per prima steeds te toe tot tussen uit van vandaag veel
        verder voor waar waarom wanneer was wat we weer wel welk welke werd wie wij wil worden wordt zal ze zijn zo
        zonder zou""",
        plain="""bouw controleer doe doen draai ga gaat gebeurt gebruik gebruiken gedaan geef hernoem implementeer kijk
        laat leg maak maken nodig ongedaan pas probeer schrijf toon verander verbeter verwijder voeg voer werkt wijzig
        zet zien beter nieuw nieuwe laatste groter verschil lang""",
        work="""testen bestand- functie- variabele- regel regels wijziging- commentaar fout fouten typfout naam project
        klasse methode gepusht
        werk tijd dag dagen jaar uur gegevens gebruiker- getal waarde lijst systeem deel manier keer twee drie""",
    ),
    "pl": WordLists(
        function="""a aby albo ale bardzo bez będzie by być był była było chcę ci co coś czemu czy dalej dla dlaczego do
        dobra dobrze dziś dzisiaj dzięki dziękuję gdy gdzie go i ich ile jak jaka jaki jakie jakiego jakiej jakim jaką
        jest jeszcze jeśli już każdy kiedy kto która które który lub ma mają mam mamy mi między mnie może możemy możesz
        mogę można musi muszą musimy na nad nadal nam nas nasz nasza nasze nic nie nigdy o od oraz po pod powinien
        proszę przed przez przy raz są się sobie super świetnie ta tak tam te tego tej ten teraz też to trochę trzeba tu
        tutaj tych tylko tym tę u w we więc wszystkie wszystko z za zawsze ze że żeby czym""",
        plain="""cofnij daj dodaj dodać działa kontynuuj napisz napraw pokaż popraw potrzebuj- pomóż przygotuj sprawdź
        spróbuj stwórz uruchom uruchomić usuń ustaw utwórz użyj używa- wyjaśnij wytłumacz zaimplementuj zmień zrób
        zrobi- lepiej nowy nowa nowe nową ostatni- różni- długo""",
        work="""testy testów plik- kod kodu kodzie funkcj- zmienn- linia linie linii zmian- komentarz- błąd błęd-
        literówk- nazw- projekt- klas- metod- gałąź gałęz-
        czas czasu dzień dni rok lat godzin- dane danych użytkownik- liczb- wartość list- system- część sposób dwa
        trzy""",
    ),
    "tr": WordLists(
        function="""acaba ama artık az bana bazı ben beni benim bir biraz biz bizim bu bugün bunu bunun burada çok da
        daha de değil den dan diye en evet gibi göre hala hangi harika hayır hem hep her hiç için ile ise kaç kadar ki
        kim lütfen mi mı mu mü misin mısın musun miyiz mıyız nasıl ne neden nedir nerede nereye neyi niye o olan
        olarak olsun olur olmalı önce sadece sen sonra şey şimdi şu şunu tamam teşekkürler teşekkür tüm var ve veya ya
        yok zaman arasında arasındaki te ta yi yu ye nin nun in un i u e a ederim sağol tekrar""",
        plain="""açıkla anlat bak çalıştır çalıştır- çalışmıyor çalışıyor değiştir dene devam düzelt düzelt- ekle ekle-
        et ediyor- edil- geri al göster göster- güncelle kaldır kontrol kullan kullanıyor- kullanma- oluştur oluştur-
        sil ver yap yap- yaz gerek- lazım istiyorum iyi yeni yeniden son fark""",
        work="""test- dosya- kod kodu fonksiyon- değişken- satır- değişiklik- hata- isim adı adını proje- sınıf- dal
        dalı
        gün yıl saat veri verileri kullanıcı- sayı değer liste- sistem- iş şekilde iki üç""",
    ),
    "id": WordLists(
        function="""ada adalah agar akan aku anda apa apakah atau bagaimana bagus baik banyak belum berapa bisa boleh
        bukan dalam dan dari dengan di dia dong dulu gimana hanya harus ini itu jadi jangan jika juga kalau kami kamu
        kan kapan karena kasih ke kenapa kita lagi lebih makasih mana masih mau mengapa mohon nggak nya oke oleh pada
        paling saat saja sama sampai saya sebelum secara sedikit sekarang selalu semua setelah setiap siapa sih silakan
        sudah tadi tapi telah tentang terima tersebut tidak tolong untuk ya yang antara""",
        plain="""batalkan bantu berfungsi bikin buat buatkan membuat dibuat cara cek coba ganti gunakan menggunakan
        digunakan hapus jalan jalankan jelaskan lakukan melakukan lanjut lanjutkan lihat pakai dipakai perbaiki periksa
        perlu tambah tambahkan tampilkan tulis tuliskan tunjukkan ubah baru terakhir beda bedanya perbedaan lama""",
        work="""tes tesnya pengujian berkas file kode fungsi variabel baris perubahan komentar kesalahan nama proyek
        waktu hari tahun jam data pengguna angka nomor nilai daftar sistem bagian kali satu dua tiga""",
    ),
    "vi": WordLists(
        function="""à ạ ai anh bao bao_nhiêu bao_lâu bao_giờ bạn bằng bị bây_giờ các cái cảm_ơn cám_ơn cần chỉ cho chưa
        chúng chúng_ta chúng_tôi có có_thể của cũng đã đang đâu đây để đến đều đi đó được em gì giúp giữa hãy hay hơn
        hôm_nay khi không là lại lên luôn mà mình mọi mỗi một nào này nên nếu nhé nhỉ như nhưng những nữa ở phải qua ra
        rất rồi sao sau sẽ tại tại_sao ta thế thì theo tôi tốt trên trong trước từ ừ và vào vẫn vâng vậy về vì với vừa
        vui_lòng chút khong duoc cua nhung""",
        plain="""bỏ chạy dùng sử_dụng đổi giải_thích hiển_thị hoàn_tác hoạt_động kiểm_tra làm muốn sửa tạo thêm thử
        tiếp tiếp_tục viết xem xóa xoá cập_nhật mới khác khác_nhau cách""",
        work="""kiểm_thử tệp file hàm biến dòng thay_đổi lỗi chính_tả tên dự_án nhánh chú_thích
        thời_gian ngày năm giờ dữ_liệu người_dùng số giá_trị danh_sách hệ_thống lần hai ba""",
    ),
    # Russian and Ukrainian are not told apart: they share a stemmer, and their lists do not clash.
    "ru": WordLists(
        function="""а без будет бы был была были было быть в вам вас ваш во вот все всё всегда всех вы где да давай
        давайте дальше для до должен должна должно должны его ее если есть еще же за зачем здесь и из или им их к как
        какая какие каким каких какого какое каком какой какую когда кто куда ладно ли между меня мне много мог могу
        может можем можешь можно мой мы на над надо нам нас наш наша наше наши нашего нашей не нет ни никогда но ну
        нужен нужна нужно нужны о об один ок он она они оно от отлично очень по под пожалуйста пока полностью после
        почему при привет про равно раз с сегодня сейчас сколько снова со совсем спасибо так такое там тебе теперь то
        тоже только тут ты у уже хорошо чем через что чтобы эта эти этим этих это этого этой этом этот эту я каждый
        або але б би буде був була було бути вже ви від гаразд де добре дуже дякую є з завжди зараз і із й її його коли
        ласка будь має мають маємо мене мені ми між може можемо можеш можна навіщо нам немає ні ніколи після потрібно
        скільки сьогодні та також ти тільки треба хто це цей цю ця ці цього цьому чи чим чому чудово ще що щоб як яка
        яке який які яку якого якому якщо далі таке лише""",
        plain="""добав- сдела- делать делаем делай напиш- написать покаж- исправ- почини поправь запуст- запуска-
        прогони проверь проверить объясн- расскажи продолж- убери удали измени поменяй переимен- откати отмени создай
        создать реализуй использу- использовать работает посмотри попробуй помоги обнови хочу посоветуй отлича- разница
        лучше новый новая новое новую новые последн- побольше лишн- происходит долго додай додати зроби- напиши
        виправ- перевір перевірити поясни продовж- прибери видали зміни перейменуй скасуй створи використ- працює
        спробуй допоможи онови новий нову останн- різниц- відрізня- довго""",
        work="""тест- файл- код кода коде коду функци- функці- переменн- змінн- строк- рядк- рядок изменени- комментари-
        коментар- ошибк- помилк- опечатк- ветк- гілк- коммит- закоммит- коміт- закоміть запуш- дифф баг баги импорт-
        імпорт- проект- проєкт- класс метод- имя назв-
        работ- робот- время времени день дня дней год года лет час часа часов данн- пользовател- число значени- список
        списка систем- часть способ два две три дані даних користувач- рік років годин-""",
    ),
    "ar": WordLists(
        function="""أن إن أنا أنت أو أي أيضا أين إذا إلى إلا الآن التي الذي اليوم بعد بعض بين تم ثم جدا جميع حتى حسنا
        حول خلال دائما ذلك رجاء شكرا على عن عند عندما غير فضلك فقط في فيه فيها قبل قد قليلا كان كانت كل كم كيف لا
        لدينا لقد لك لكن لم لماذا لن لنا له لها لو لي ليس ما ماذا متى مع ممتاز من منذ نحن نعم هذا هذه هل هنا هناك هو
        هي و يا يتم يجب يمكن يمكنك يمكنني يكون تكون زال يزال مرة أخرى تمام به بها""",
        plain="""أضف إضافة أصلح أنشئ إنشاء اكتب اشرح اعرض أرني أظهر احذف أزل استخدم نستخدم يستخدم استخدام استمر تابع
        أكمل تراجع تحقق جرب حاول شغل تشغيل صحح عدل قم نفذ يعمل اعمل اجعل أعد فعلت أريد نحتاج ساعدني جديد جديدة أخير
        آخر أفضل أكبر فرق""",
        work="""اختبار- ملف- كود دالة متغير- سطر أسطر تغيير- تعديل- تعليق- خطأ أخطاء اسم مشروع فرع
        وقت يوم أيام سنة ساعة بيانات مستخدم- رقم عدد قيمة قائمة نظام جزء طريقة شكل""",
    ),
    "hi": WordLists(
        function="""अगर अब अभी अच्छा अपना अपने आगे आज आप इन इस इसका इसकी इसे इसमें उस उसे एक और कब कहाँ कहां का कि
        कितना कितनी कितने किस किसी की कुछ कृपया के कैसे को कोई कौन क्या क्यों गई गए गया चाहिए जब जाए जाता जाती जाते जो
        ठीक तक तुम तुमने तो था थी थे थोड़ा धन्यवाद न नहीं ने पर पहले फिर बहुत बाद बारे भी मुझे में मेरा मैं यह यहाँ या
        ये रहा रही रहे लिए वह वाला वाली वाले शुक्रिया सकता सकती सकते सब सभी सा साथ सिर्फ से हम हमारा हमारी हमारे हमें
        हमेशा हर हाँ ही हुआ हुए हूँ है हैं हो होगा होता होती होते होना होनी होने केवल बीच""",
        plain="""कर करो करें करना करने करता करती करते किया किए कीजिए चला- जोड़- दिखा- दो दें देना देते दिया बता- बदल-
        बना- लिख- समझा- हटा- रखो रखें जारी लो लें देख- जाँच- सुधार- इस्तेमाल उपयोग काम वापस नया नई नए पिछल- आखिरी बड़ा
        अंतर""",
        work="""टेस्ट फ़ाइल- कोड फ़ंक्शन वेरिएबल लाइन- बदलाव कमेंट एरर त्रुटि गलती नाम प्रोजेक्ट ब्रांच कमिट पुश बग
        समय दिन साल घंटे डेटा उपयोगकर्ता- नंबर संख्या सूची सिस्टम तरीका बार तीन""",
    ),
    "th": WordLists(
        function="""ครับ ค่ะ คะ นะ หน่อย ด้วย ไหม มั้ย หรือ หรือยัง อะไร อย่างไร ยังไง ทำไม เมื่อไหร่ เมื่อไร เท่าไหร่
        เท่าไร ที่ไหน ไหน ใคร กี่ ที่ ซึ่ง ของ และ กับ แต่ ใน จาก ถึง เพื่อ สำหรับ ให้ ได้ ไม่ ใช่ เป็น คือ มี จะ ต้อง
        ควร แล้ว ยัง อยู่ นี้ นั้น เรา ฉัน ผม คุณ การ ความ ขอบคุณ โอเค เลย อีก ทุก ทั้งหมด เท่านั้น ก่อน หลัง ตอน
        เมื่อ ถ้า ว่า ก็ ไป วันนี้ ช่วย กรุณา เกี่ยวกับ ระหว่าง มาก บ้าง แบบ สามารถ กัน เสมอ""",
        plain="""เพิ่ม แก้ แก้ไข ลบ ทำ ทำงาน ทำต่อ สร้าง เขียน แสดง อธิบาย รัน ใช้ เปลี่ยน ลอง ดู ตรวจสอบ ย้อนกลับ
        ใหม่ ล่าสุด ต่าง ต้องการ อยาก นาน""",
        work="""เทสต์ เทส ทดสอบ ไฟล์ โค้ด ฟังก์ชัน ตัวแปร บรรทัด ข้อผิดพลาด คำผิด ชื่อ โปรเจกต์ คอมมิต พุช บั๊ก
        เวลา วัน ข้อมูล จำนวน รายชื่อ ระบบ วิธี ครั้ง สอง สาม""",
        subjects="ฐานข้อมูล บริการ รายการ ผู้ใช้ ที่อยู่ ที่นั่ง คุณภาพ ข้อความ",
    ),
    "zh": WordLists(
        function="""的 了 吗 呢 吧 啊 呀 嗯 我 你 您 他 她 它 把 是 这 那 很 也 都 就 请 和 与 在 给 个 些 还 又 再 被
        让 不 没 有 要 能 该 哪 谁 几 好 我们 你们 他们 咱们 这个 那个 这些 这样 这么 这里 一个 一下 一点 一些 什么
        怎么 怎样 怎么样 怎么办 如何 为什么 哪里 哪个 哪些 多少 多久 多长 是否 可以 应该 需要 必须 已经 还是 还有 没有
        不能 不要 但是 因为 所以 如果 然后 或者 以及 现在 今天 刚才 时候 之后 之前 以后 关于 所有 每个 谢谢 好的 继续
        帮我 帮忙 麻烦 不行 没问题 才 里 用 对 嗎 這 個 們 我們 這個 什麼 怎麼 為什麼 請 還 沒 沒有 應該 時候 謝謝
        繼續 幫我 給""",
        plain="""跑 做 写 加 改 修 看 换 删 看看 运行 执行 添加 增加 加上 加个 修改 修复 删除 删掉 去掉 创建 生成 实现
        使用 解释 检查 显示 处理 撤销 重试 试试 总结 更新 注意 进行 区别 问题 东西 意思 重命名 重新 最后 运作 運行
        執行 刪除 實現 解釋 檢查 寫""",
        work="""测试 文件 代码 函数 变量 改动 注释 错误 报错 错别字 名字 项目 分支 提交 推送 合并 重构 測試 檔案
        程式碼 函數 變數 錯誤
        时间 数据 列表 系统 方法 方式 内容 部分 時間 資料 系統""",
        subjects="""数据库 資料庫 请求 申请 邀请 目的 个人 在线 有效 性能 功能 用户 费用 应用 调用 信用 对象 对账 加密
        加载 加班 缓存 公里 里程 过期 好友 摘要 写入 用戶 請求 申請 禁用 启用 阿里
        作用 引用 通用 专用 可用 复用 用例 用途 占用 试用""",
    ),
    # Hiragana is taken for grammar throughout, so only words with other letters are listed.
    "ja": WordLists(
        function="""何 私 僕 今 今日 下さい お願い 願 了解 大丈夫 場合 必要 全部 全て 一度 少し 方 時 後 前 中 的 誰 際
        為 事""",
        plain="""実行 追加 修正 削除 作成 変更 確認 説明 表示 実装 使用 対応 処理 更新 教 見 直 作 書 使 続 進
        戻 消 変 動 出 入 違 新 大 行 元 走 試 最後 問題 方法 意味 チェック""",
        work="""テスト ファイル コード 関数 変数 コメント エラー バグ タイポ 誤字 名前 プロジェクト ブランチ コミット
        プッシュ マージ 差分 インポート リファクタリング リファクタ ビルド
        時間 データ ユーザー リスト 一覧 システム 内容 部分""",
        subjects="データベース リストア",
    ),
    # Words are listed without their endings.
    "ko": WordLists(
        function="""이 그 저 이거 그거 이것 그것 이게 이걸 여기 우리 저희 나 내 너 좀 더 또 다시 잘 안 못 왜 뭐 뭘
        뭐야 뭔가 무엇 무슨 어떤 어떻게 어디 어디서 언제 얼마 얼마나 몇 누가 누구 수 것 거 때 및 등 네 응 예 아니 좋아
        좋아요 고마워 고마워요 감사 계속 오늘 지금 방금 아직 여전히 모든 모두 항상 그리고 그런데 하지만 위해 대해 대한
        있- 없- 해 해줘 해요 해야 했- 하는 하나 하나요 할 한 합니다 돼 돼요 되- 된 될 됩니다 줘 주세요 줄래 이렇게
        그렇게 조금 전 후""",
        plain="""추가 수정 삭제 제거 실행 생성 작성 구현 설명 확인 사용 변경 진행 처리 필요 만들- 고쳐- 보여- 알려-
        바꿔- 돌려- 되돌- 지워- 넣어- 써 써줘 쓰- 봐 봐줘 새 새로운 마지막 차이 방법 문제 작동 동작""",
        work="""테스트 파일 코드 함수 변수 줄 주석 오류 에러 버그 오타 이름 프로젝트 브랜치 커밋 푸시 머지 리팩터링
        리팩토링 빌드
        시간 데이터 사용자 목록 리스트 시스템 내용 부분 값""",
    ),
    # Of these, only enough is known to tell them from English.
    "sv": WordLists(
        """att av de den det du efter eller en er ett för fra från har hur hva hvad hvor hvordan i ikke inte jag jeg kan
        med men när når och og om på ska skal som tack tak takk til till vad var vi vilken är"""
    ),
    "ro": WordLists(
        "acest această care ce cu cum când de din este în la mai nu o pe pentru să se sunt și un unde"
    ),
    "cs": WordLists(
        "a aby ale co do jak jaký je jsme jsou kde kdy který na nebo pro proč prosím se to už v z že"
    ),
}

# Korean joins these to the end of a word: particles, and the forms of "do", "become" and "be".
KOREAN_ENDINGS = """
    에서는 에서 에게 으로 에는 까지 부터 마다 보다 처럼 이랑 은 는 이 가 을 를 에 의 로 도 와 과 만 랑 들 들을 들이 들은
    해 해줘 해줘요 해주세요 해봐 해요 해야 해서 하는 하고 하기 하면 하나요 하지 하자 하려면 한다 할 한 합니다 했어
    했나요 돼 돼요 되는 되나요 되면 된 된다 됩니다 이야 인가요 인지 입니다 이에요 예요 야
    습니다 습니까 입니까 합니까 했습니다 나요 어요 아요 세요 하세요 도록 하도록 려면 한테 는데 하는데 지만 었다 는다"""
