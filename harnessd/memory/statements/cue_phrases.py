"""The set phrases by which a sentence shows what it does.

Each table has English first, then Spanish, Portuguese, French, Italian, German, Russian, Chinese, Japanese and Korean.
The main ones go on with Dutch, Polish, Ukrainian, Turkish, Indonesian, Vietnamese, Arabic, Hindi and Thai.
Commas part the phrases. `a/b` stands for either word, and `(a)` for one that may be absent. Case, accents and
apostrophes do not count. Where phrases overlap the longest wins, and one phrase may be in several tables.
"""

from enum import IntEnum, auto


class Cue(IntEnum):
    """What a phrase tells."""

    DROPS = auto()  # what follows is given up or, if nothing follows, what goes before
    DROPS_PREVIOUS = auto()  # what goes before is given up
    REMOVES = auto()  # as DROPS, but it is said of small things too
    NOT = auto()
    NOT_PREVIOUS = auto()  # a negation that follows its object
    USES = auto()  # what follows is taken up or, if nothing follows, what goes before
    USES_PREVIOUS = auto()
    MOVES = auto()  # a change, from something or to something
    FROM = auto()
    FROM_PREVIOUS = auto()
    TO = auto()
    FOR = auto()  # what follows limits the statement
    NOW = auto()  # things were otherwise before
    KEEPS = auto()  # things stay as they are
    ALSO = auto()  # something is added, and replaces nothing
    DECIDES = auto()
    FROM_NOW_ON = auto()
    REMEMBER = auto()
    ALWAYS = auto()  # or never
    REBUKE = auto()
    SAID_BEFORE = auto()
    ONE_OFF = auto()
    UNSURE = auto()
    REJECTS = auto()  # a change was thought of, or is someone else's, and is not made here
    BREAK = auto()  # a new clause begins
    # These have no phrases. `limits` finds them.
    OF_OTHERS = auto()  # it tells what somebody else does or says
    QUALIFIED = auto()  # it may be about others, one spot or a version, so it replaces nothing for certain
    RETRACTED = auto()  # the same message takes it back


PHRASES = {
    Cue.DROPS: """
        instead of, rather than, in place of, no more, no longer, not anymore, stop/stopped/quit using,
        were/im/am/are done with the, were/im done with, ditch/ditched/ditching, abandon/abandoned/abandoning,
        retire/retired/retiring, scrap/scrapped/scrapping, decommission/decommissioned/decommissioning,
        deprecate/deprecated/deprecating, sunset/sunsetting, dumped/dumping, axed, nix/nixed, scratch,
        rename/renamed/renaming, didnt renew, takes/took over from, binned, junked, shelved, forget (about), goodbye,
        bye (bye), outgrown/outgrew, purged/purging, parted ways (with), so much for, i was wrong about,
        ripped, tore, yanked, decided against, cut out, discontinued, displaced/displaces, superseded, the end of,
        weve/have left, cant/cannot/wont/not keep/keeping, taken/took/takes over from,
        disregard (what i said) (earlier) (about/regarding), changed my/our mind/minds about/on, i/we regret,
        we/weve left, forget what i said about, moved on from, rip/ripped/ripping out, tear/tore/torn/tearing out/down,
        get/got/getting rid of, give/gave/given/giving up (on), phase/phased/phasing out, throw/threw/thrown out/away,
        away from, off of, were/are/is off, move/moved/moving off, migrate/migrated/migrating off,
        switch/switched/switching off, get/got/getting off, pulled the plug on, replace/replaces/replaced/replacing,
        supersedes, swap/swapped/swapping (out), used to use/be, previously, formerly, en vez/lugar de/del, ya no,
        dejamos/deja/dejar/dejado de usar, abandonamos, descartamos, olvida/olvidate (de),
        reemplazamos/reemplaza/reemplazar/reemplazado, sustituimos/sustituye/sustituir/sustituido, nada de, adios,
        em vez de, ao inves de, no lugar de, nao usamos/use mais, substituimos, trocamos, paramos de usar,
        au lieu de/du, a la place de/du, nutilise/nutilisons/nutilisez plus, abandonne/abandonnons,
        remplace/remplacons, fini, oublie, invece di, al posto di, non usiamo piu, sostituito, abbandonato, statt,
        anstatt, anstelle (von), nicht mehr/langer, weg von, schluss mit, vergiss, вместо, больше не/нет,
        отказались/отказываемся/откажемся (от), ушли/уходим с/от, заменили/заменяем/замени/меняем, выкинули, выпилили,
        забудь (про), перестали использовать, 不再, 而不是, 弃用, 放弃, 停用, 废弃, 取代, 代替, 淘汰, 不用了,
        in plaats van, niet meer/langer, gestopt met, zamiast, juz nie, rezygnujemy/zrezygnowalismy z, замість,
        більше не, відмовились/відмовилися/відмовляємося від, alih-alih, tidak lagi, berhenti memakai/menggunakan,
        sudah tidak, thay vì, không còn, ngừng dùng, بدلا من, لم نعد, توقفنا عن, تخلينا عن, เลิกใช้, แทนที่จะ""",
    Cue.DROPS_PREVIOUS: """
        is/are/was/were/its/thats/theyre (now/all/officially/long) gone/out/dead/history/over/obsolete/toast/finished,
        gone, renamed to, was/is/got renamed to, has/have to go, goes/went/going away,
        is/was/are/were (a) mistake/overkill/no-go, is/was/were a bad idea/choice/call, is/are a thing of the past,
        is/are end of life, is/are no longer a dependency, is/are no longer an/a option/thing,
        is/are no longer needed/supported/maintained/viable, didnt/doesnt/isnt work/working out,
        replaced/superseded by/w, no longer applies/holds/exists, (is/are) off the table, obsolete, is/are no more,
        gave/gives way to, is/was/got/gets canned/decommissioned, is/are no longer used/referenced,
        ->, =>, →, queda/esta fuera,
        se acabo/fue, desaparece, reemplazado/sustituido por, ja era, cest fini, remplace par,
        ist/sind/fliegt/flog raus/weg/geschichte/tot, abgeschafft, abgelost, rausgeworfen, rausgeflogen, ersetzt,
        aufgegeben, в прошлом, заменен/заменена на, 换成, 换为, 改成, 改为, 替换为, 替换成, 下线, 迁移到, 迁到, 切换到,
        不要了, やめ, 廃止, の代わりに, ではなく, じゃなく, もう使わ, 使わなくな, 撤去, 捨て, 置き換え, 대신, 말고,
        폐기, 버리, 버렸, 그만, 걷어, is/zijn eruit/weg, vervangen door, yerine, bıraktık, kaldırdık, vazgeçtik,
        diganti (dengan), की जगह, के बजाय/बजाए, हटा दिया, छोड़ दिया""",
    Cue.REMOVES: """
        drop/dropped/dropping, remove/removed/removing, delete/deleted, kill/killed/killing, uninstall/uninstalled,
        took/taken out, pulled (out), shut/turned/switched down/off, cancelled/canceled, revert/reverted/reverting,
        avoid, stop, quitamos/quita/quitado, eliminamos/elimina/eliminado, dejamos, deja de, evita, removemos, tiramos,
        supprime/retire/vire, arrete de, rimosso, entfernt, raus, abgeschaltet, hor auf, убрали/убираем/убери, удалили,
        отключили, хватит, перестань, 去掉, 移除, 删掉, 删除""",
    Cue.NOT: """
        not, no, never, dont, doesnt, didnt, wont, isnt, arent, shouldnt, mustnt, cant, cannot, without, nor,
        nunca, jamas, sin, nao, pas, jamais, sans, nutilise/nutilisez (pas/jamais), non, mai, senza,
        nicht, kein/keine/keinen, nie, niemals, ohne, не, никогда, нельзя, без, никаких,
        不要, 别用, 别再, 不用, 不是, 不能, 不会, 不打算, 禁止, 不许, 不准, 永远不要,
        niet, geen, nooit, zonder, nigdy, ніколи, jangan, tidak, bukan, không, đừng, لا, ليس, อย่า, ห้าม, ไม่ใช่""",
    Cue.NOT_PREVIOUS: """
        使わない, 使うな, しないで, ないでください, 使用禁止, 쓰지, 하지 마, 하지 않, 금지,
        kullanma, kullanmıyoruz, değil, नहीं, मत""",
    Cue.USES: """
        use/uses/used/using, go/going/went with, prefer/prefers, adopt/adopted/adopting, chose/choose/chosen, picked,
        settle/settled on, stick/sticking with/to, in favor/favour of, back to/on,
        standardize/standardized/standardise/standardised on, were on, ended up on/with, renamed to,
        was/is/got renamed to, replaced/superseded by/w, gave/gives way to, landed on, signed with,
        ->, =>, →, usa/usamos/usar/uses/usaremos/usando,
        utiliza/utilizamos, elegimos, volvemos a, reemplazado/sustituido por, utilise/utilisons/utilisez/utiliser,
        remplace par, usiamo/usare, nutze/nutzen/benutze/benutzen/verwende/verwenden/nimm/nehmen, zuruck zu,
        используй/используем/используйте/использовать/использует, выбрали, берем, вернулись к/на, заменен/заменена на,
        使用, 改用, 换用, 采用, 选用, 请用, 要用, 都用, 只用, 们用, 换成, 换为, 改成, 改为, 替换为, 替换成, 迁移到,
        迁到, 切换到,
        gebruik/gebruiken, vervangen door, używaj/używamy/użyj, використовуй/використовуємо,
        gunakan/menggunakan/pakai/memakai, diganti (dengan), dùng, sử dụng, استخدم/نستخدم, ให้ใช้, เราใช้,
        เปลี่ยนไปใช้, เปลี่ยนมาใช้""",
    Cue.USES_PREVIOUS: """
        it is, is/are (now) fine/ok/okay/allowed,
        を使, を採用, にした, にします, にする, にして, に移行, に変更, に切り替え, に変え, に乗り換え,
        사용, 쓰세요, 써, 쓴다, 씁니다, 로 바꿨, 로 변경, 로 전환, 로 옮겼, 로 교체,
        kullan/kullanıyoruz, geçtik, (का) इस्तेमाल/उपयोग""",
    Cue.MOVES: """
        switch/switched/switching, move/moved/moving, migrate/migrated/migrating, change/changed/changing, ported,
        bump/bumped/bumping, raise/raised/raising, lower/lowered/lowering, increase/increased, decrease/decreased,
        reduce/reduced, cut it/that/down, upgrade/upgraded/upgrading, downgrade/downgraded, rename/renamed/renaming,
        extended, shortened, make it/that, went, converted, rewrote, rewritten, replatformed, relocated,
        transferred/transfered, cut over, traded, replace/replaced/replacing, swap/swapped/swapping (out),
        cambiamos/cambia/cambiado/cambio, migramos/migrado, pasamos/pasado/pasa, subimos/sube, bajamos/baja, movimos,
        reemplazamos, sustituimos, mudamos, trocamos, substituimos, passe/passes/passons, migre/migrons,
        remplace/remplacons, passati/passiamo, cambiato, umgestellt, umgestiegen, gewechselt, wechseln, migriert,
        geandert, erhoht, gesenkt, umgezogen, перешли/переходим/переехали/переезжаем, перенесли, мигрировали,
        поменяли/сменили/изменили, увеличили/подняли, уменьшили/снизили, заменили/заменяем/замени/меняем, 改用, 换用,
        换成, 换为, 改成, 改为, 迁移到, 迁到, 切换到, 调到, 调整为, 提高到, 降到, に移行, に変更, に切り替え, に変え,
        に乗り換え, 로 바꿨, 로 변경, 로 전환, 로 옮겼, 로 교체, overgestapt, przeszliśmy/przechodzimy, перейшли,
        pindah/beralih, chuyển, انتقلنا, geçtik, เปลี่ยนไปใช้, เปลี่ยนมาใช้""",
    Cue.FROM: """
        from, off, de, del, desde, di, da, von, vom, с, со, от, 从,
        dari, від, من""",
    Cue.FROM_PREVIOUS: "から, 에서",
    Cue.TO: """
        to, onto, into, with, a, al, por, par, vers, auf, zu, durch, на, 到,
        naar, ke, sang, إلى""",
    Cue.FOR: "for, in, on, when, inside, within, is/are/ran out of, para, pour, dans, per, fur, bei, для, в",
    Cue.NOW: """
        now, instead, anymore, any more/longer, these days, nowadays, actually, after all, as of, scratch that,
        change of plan/plans, changed my/our mind/minds, on second thought/thoughts, new plan, correction, back to/on,
        ahora, al final, volvemos a, agora, maintenant, finalement, ora, adesso, jetzt, nun, stattdessen, inzwischen,
        doch, zuruck zu, теперь, отныне, 现在, 今は, これからは, 이제,
        teraz, тепер, artık, sekarang, bây giờ, الآن, अब, ตอนนี้""",
    Cue.KEEPS: """
        keep/keeping, still, stay/stays/staying, remain/remains, unchanged, as before, sigue/seguimos,
        toujours pas, weiterhin, bleibt/bleiben, по-прежнему, остается, оставляем, 仍然, 继续, 保持, 引き続き,
        そのまま, 계속""",
    Cue.ALSO: "also, as well, in addition, alongside, tambien, tambem, aussi, anche, auch, тоже, также, 也",
    Cue.DECIDES: """
        decide/decided/decision, agreed, lets, we will/should/must/want, must, should, policy, convention, the plan is,
        decidimos/decidido, acordamos, vamos a, decide/decidons, deciso, entschieden, beschlossen, решили,
        договорились, будем, 决定, 约定, 決め, 決定, 결정""",
    Cue.FROM_NOW_ON: """
        from now/here on, next time, under no circumstances, rule of thumb, make it a habit, it is our policy,
        when in doubt, around here, permanently, non negotiable, non-negotiable, off limits,
        our convention/policy/rule is, no exceptions, keep/bear that/this in mind, for all future, as a general rule,
        going/moving forward/forwards, in (the) future, for (the) future, henceforth, as a rule,
        new/house/standing/general/team/ground rule/rules, standing request/order/instruction,
        every/each time you, whenever you, any time you,
        anytime you, dont ever, do not ever, never again/ever, by default use, in all future, a partir de ahora/agora,
        de ahora en adelante, desde ahora, en adelante, de agora em diante, daqui pra/para frente, desormais,
        dorenavant, a partir de maintenant, a lavenir, dora in poi, da ora in poi, ab jetzt/sofort, von nun/jetzt an,
        in zukunft, kunftig, zukunftig, отныне, впредь, с этого момента, на будущее, в дальнейшем, теперь всегда,
        从现在起, 从现在开始, 从今以后, 今后, 以后都, 以后请, 以后不要, 以后一律, 以后别, 以后所有, 今後, これからは,
        앞으로, vanaf nu, voortaan, od teraz, na przyszłość, відтепер, надалі, bundan sonra/böyle, mulai sekarang,
        ke depannya, từ giờ/nay, من الآن (فصاعدا), अब से, आगे से, ต่อไปนี้, จากนี้ไป""",
    Cue.REMEMBER: """
        remember (that/this), keep/bear in mind, dont forget that, note for (the) future, for future reference,
        recuerda, acuerdate, ten en cuenta, lembre/lembre-se/lembra, souviens-toi/rappelle-toi/retiens, noublie pas que,
        ricorda/ricordati, merk/merke dir, denk/denke daran/dran, запомни/запомните, помни, имей в виду, учти,
        记住, 请记住, 覚えておいて, 覚えて, 기억해,
        onthoud, pamiętaj/zapamiętaj, запамятай, unutma, ingat/ingatlah, hãy nhớ, تذكر, याद रखो/रखना/रखें, จำไว้""",
    Cue.ALWAYS: """
        always, alwyas, alwasy, allways, never, siempre, nunca, jamas, sempre, toujours, jamais, mai, immer, nie,
        niemals, stets, всегда, никогда, 总是要, 始终, 一律, 永远, 永远不要, 务必, 必ず, 常に, 絶対に, 항상, 반드시,
        절대, altijd, nooit, zawsze, nigdy, завжди, ніколи, her zaman, asla, daima, selalu, jangan pernah, luôn (luôn),
        دائما, हमेशा, कभी, เสมอ""",
    Cue.REBUKE: """
        nope, wrong, ugh, argh, again, stop, no no, thats not, otra vez, de nuevo, de novo, encore, nein, falsch,
        schon wieder, нет, опять, снова, 不对, 又, 错了, 違う, また, 아니, 또""",
    Cue.SAID_BEFORE: """
        i (already/just) told you, ive (already) told you, i have told you, i keep telling/saying, how many times,
        you keep, as/like i said (before), i already said, said this/that/it before, weve been over/through this,
        (for) the last time,
        second/third/fourth time, (ya) te (lo) dije, te lo he dicho, je tai deja dit, wie oft noch, schon gesagt,
        я же говорил/просил, сколько раз, 说过, 说了多少次, 何度も言, 前にも言, 말했잖""",
    Cue.ONE_OFF: """
        for now, this time, for an/a hour/minute/day/while/bit, for this single, restart, reboot, start it again,
        (just) this once, just once, for today, just today, temporarily, temporary, for the moment,
        for/in/on (just) this one/pr/commit/task/ticket/change/run/test/script/branch/session/case/file/fix/demo/spike,
        just here, right now, yet, one-off, por ahora, esta vez, solo hoy, por enquanto, pour linstant, cette fois,
        per ora, diesmal, vorerst, erstmal, dieses mal, пока что, в этот раз, временно, 这次, 暂时, 今回, 一旦, 이번만,
        일단, voor nu, deze keer, na razie, tym razem, поки що, цього разу, şimdilik, bu sefer, kali ini,
        untuk sementara, lần này, tạm thời, هذه المرة, مؤقتا, इस बार, फिलहाल, ครั้งนี้, ชั่วคราว""",
    Cue.REJECTS: """
        said no, told him/her/them no, hard pass, no thanks, not happening, not worth it, but nah, almost, nearly,
        pitched, voted down, turned it down, unaffected, my last/old/previous company/job/team/boss, other team/teams,
        their team, competitor/competitors""",
    Cue.UNSURE: """
        maybe, perhaps, might, wanted/wants to, what if, if we/i/wed/id/they/you, asked if/whether/about,
        should we/i, shall we, we/you/i could, would, wonder/wondering, whether, thinking about/of,
        consider/considering/considered, someday, one day, eventually, not sure, proposed/suggested, quizas/quiza,
        tal vez, talvez, peut-etre, forse, vielleicht, eventuell, может быть, возможно, 也许, 可能, 要不要, かもしれ,
        검토, misschien, być może, можливо, belki, mungkin, có lẽ, ربما, शायद, อาจจะ""",
    Cue.BREAK: """
        but, because, since, so, though, although, and, then, as, cause, cuz, coz, bc, which, while, unless, until,
        pero, porque, y, sino, mas, mais, et, parce que, car, perche, aber, weil, und, sondern, denn, но, и, а,
        потому что, 但是, 因为, 所以, ので, 하지만,
        omdat, ponieważ, але, çünkü, tetapi, karena, nhưng, لكن, लेकिन, क्योंकि, เพราะ""",
}

# Words that are one language's cue, and mean something else in another: their cues there, by language and word.
FALSE_FRIENDS: dict[tuple[str, str], frozenset[Cue]] = {
    ("pl", "nie"): frozenset({Cue.NOT}),
    **{(language, "mai"): frozenset() for language in ("de", "fr", "ro", "sv", "vi")},
    ("nl", "pas"): frozenset(),
    ("id", "pas"): frozenset(),
    ("vi", "non"): frozenset(),
}
