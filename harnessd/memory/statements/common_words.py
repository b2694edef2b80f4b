"""Words that say little of a sentence's subject."""

# They have no meaning of their own. English first, then as in `cue_phrases`.
FUNCTION_WORDS = """
    a about above after ago all almost already altogether am an another any anything anyway anywhere are around at
    be been before being both btw by can completely could did do does doing down each either else entirely etc even ever
    every everything everywhere few finally fully fyi get gets getting going gonna good got had has have having he
    heads her here hey hi his how i id if ill im is it its ive just kind last let like lot may me more most much my
    need needs new next of off oh ok okay old once one only or other our ours out over own please pls plz pretty quite
    rather really same she some something soon sorry such sure than thank thanks that thats the their them there
    theres these they theyre this those through thx today totally u under up us very via want wanted was way we week
    well were weve what whats where who whole why will yeah yep yes yesterday you your youre sprint month monday
    tuesday wednesday thursday friday morning tonight el la los las un una unos unas lo le les se es son esta estan
    este esto ese eso que en con su sus mi nos ya muy hay hemos ha han todo todos como cual donde favor aqui o os um
    uma do dos das na em com isso foi du des au aux une est sont ce cette ces cest nous vous je tu il ne qui avec sur
    avons plus sil te plait ici gli che della sono abbiamo
    der die das den dem ein eine einen einem einer ist sind wir ich sie haben hat wird werden wurde mit im bitte nur
    noch hier mehr dass wie alle komplett
    мы я ты вы он она они это этот эта все у нас к по из за о что как же бы ли уже только здесь тут мне наш наши
    пожалуйста был была было есть совсем полностью"""
# Scripts without spaces: what stands between the words that count.
PARTICLES = """
    我们 已经 这个 那个 一个 一下 什么 怎么 请 的 了 是 在 把 和 我 你 都 吗 呢 吧 就
    ください ました ません します です ます して した こと これ それ もう は が を に で と の も へ"""
# Korean joins these to the end of a word.
KOREAN_ENDINGS = "에서는 으로 에는 은 는 이 가 을 를 에 의 로 도 와 과"

# They say what sort of thing a tool is: "the Redis cache" is Redis.
SORTS_OF_THING = """
    approach backend based broker business cache client cluster code container crate database db dep dependency
    engine experiment framework gem host hosting idea image instance integration layer lib library module orm package
    plan platform plugin provider proxy queue runner sdk server service setup solution stack store stuff support system
    thing tool tooling usage worker"""

# Any day's work has these, whatever the project is about.
EVERYDAY_WORDS = """
    add again ahead amend answer app apply back bad best better big bit branch break broke broken bug build call case
    change check ci clean cleanup clear close code come command comment commit compile continue cool copy count correct
    create current debug diff different directory doc done double duplicate easy edit empty end error everything
    example explain extra fail failure failing feature file find fine finish first fix flaky folder format found full
    function give go great green handle happen help idea implement import improve issue job later latest leave left
    lgtm line lint linter list little local locally log long look made main make master mean merge message method mind
    minute miss missing name nice nit note nothing number open output part pass passing perfect place point pr print
    problem proceed progress project pull push put question quick read readme ready real rebase redo refactor repo
    rerun rest result retry review right run save say second see seem set short show simple simplify small sound
    squash start stash status step stuff suite summarize summary take task tell test text thing think tidy time todo
    try turn two typo undo unit unused update value variable verify version wait warning work write"""
