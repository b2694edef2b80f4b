"""English words that say little of a sentence's subject. Other languages have theirs in `languages.word_lists`."""

# They have no meaning of their own.
FUNCTION_WORDS = """
    a about above after ago all almost already altogether am an another any anything anyway anywhere are around at
    be been before being both btw by can completely could did do does doing down each either else entirely etc even ever
    every everything everywhere few finally fully fyi get gets getting going gonna good got had has have having he
    heads her here hey hi directly hmm https uh nah lol his how i id if ill im is it its ive just kind last let like
    lot may me more most much my need needs new next of off oh ok okay old once one only or other our ours out over
    own
    plain please pls plz pretty quite rather really same she some something soon sorry such sure than thank thanks that
    thats the their them there theres these they theyre this those through thx today totally u under up us very via
    want wanted was way we week well were weve what whats where who whole why will yeah yep yes yesterday you your
    youre sprint month monday tuesday wednesday thursday friday morning tonight"""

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
    try turn two typo understood undo unit unused update value variable verify version wait warning work write"""

# Everyday words that still tell what the work is: a rule on commits bears on "commit this".
ACTIVITY_WORDS = """
    branch build ci comment commit debug dependency doc error format import lint log merge pr print push rebase
    refactor review squash test"""
