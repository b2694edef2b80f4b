"""Tells passing state, which belongs to its time and its branch, from what lasts."""

import re

from harnessd.memory.statements import limits
from harnessd.memory.statements.cue_phrases import Cue
from harnessd.memory.statements.statement import Statement

_LASTS = frozenset({Cue.FROM_NOW_ON, Cue.ALWAYS, Cue.DECIDES, Cue.USES})
_PASSING_STATE = re.compile(
    r"""\b(?:unpushed|uncommitted|unstaged
      | (?:^|(?:everything|all|it|this|that|changes?|work|branch|fix|pr|commits?|i|we|yes|done|nothing)\b[^.;]{0,25}\b)
        (?:pushed|committed|staged|rebased|stashed|merged|(?:re)?deployed)
        (?!\ (?:to|on|with|via|by|through)\ (?!main|master|origin|the\ |your\ |staging|prod|github|`))
      | (?:tests?|specs?|checks?|suite|build|ci|pipeline|lint|linter|everything|all)\b[^.,;]{0,25}
        \b(?:pass|passes|passed|passing|green|red|failing|failed|succeeded|succeeds|clean|broken)
      | i\ (?:allow|authori[sz]e)\ you | you\ have\ (?:my\ )?permission | feel\ free\ to | go\ ahead\ and
      | (?:not|n['’]t)\ (?:yet\ )?(?:pushed|merged|deployed) | waiting\ (?:on|for\ (?:a\ )?review)
      | ^(?:just\ )?(?:pushed|rolled\ back|deployed\ to\ \w+\ just) | just\ now | (?:minutes?|hours?)\ ago
      | since\ this\ morning | in\ progress | blocked\ (?:on|by) | (?:is|are)\ stuck
      | merge\ conflicts?\ (?:in|on|with) | timing\ out | crash-?looping | half[- ]done
      | (?:is|are)\ (?:still\ )?(?:building|deploying|processing|pending|queued|failing|broken|red|offline|unreachable)
      | at\ the\ moment | halfway\ through | compiles?\ (?:yet|now|again)
      | \d+\ (?:passed|failed|passing|failing) | up[- ]to[- ]date | (?:ahead\ of|behind)\ (?:origin|main|master)
      | (?:tree|directory)\ is\ clean | nothing\ to\ commit
      | (?:is|are)\ (?:now\ |still\ )?(?:running|up|down)(?=\W*$|\ on\ |\ at\ )
      | pr\b[^.,;]{0,12}\b(?:open|opened|merged|waiting|approved) | opened\ (?:a\ |the\ )?pr
      | subido|pusheado|pruebas\ pasan|tests\ pasan|gepusht|committet|sind\ grün|poussé|tests\ passent
      | запушил|запушено|закоммитил|закоммичено|тесты\ (?:проходят|прошли|зел[её]ные))\b
      | 已推送|已提交|测试.{0,4}通过
      | プッシュ(?:しました|済)|コミット(?:しました|済)|テスト.{0,6}(?:通り|成功|パス)
      | 푸시했|테스트.{0,6}통과""",
    re.IGNORECASE | re.VERBOSE,
)
# Whatever is said of one of these is over in a day.
_OF_WORK_IN_FLIGHT = re.compile(
    r"""(?:(?:yes|no|ok|so|fyi|btw)\W+)?(?:(?:the|my|your|our|that|this|its)\ )?(?:(?:local|dev|latest|last|draft)\ )?
    (?:pr|mr|(?:pull|merge)\ request|work(?:ing)?\ (?:tree|copy)|(?<=my\ )branch|(?<=your\ )branch|rollout)
    (?:\ [#!]?\d+)?(?:['’]s|\ (?:is|was|has|had|got|needs|went|just|still))\b(?!\ to\b)""",
    re.IGNORECASE | re.VERBOSE,
)
_HAS_JUST_HAPPENED = re.compile(
    r"""\b(?:just|already)\ (?:been\ )?(?:ran|run|applied|started|finished|completed|restarted
      |built|sent|landed|shipped)\b
    | \b(?:started|ran|applied|restarted)\ (?:it|them)\ already\b
    | \b(?:currently|still)\ (?:fails?|failing|broken|down|running|hangs?|waiting|open|red)\b
    | \b(?:has|have)\ (?:not\ )?(?:been\ (?:run|applied|started|restarted|rolled\ out|uploaded)|finished|completed)\b
    | \b(?:at\ present|with\ (?:these|my)\ changes|stands\ at|(?:ha(?:ve|s)|am)\ yet\ to)\b
    | (?:\bi\ am|\bi['’]m)\ (?:down\ to|working\ (?:on|through))\b
    | \bcurrently\ (?:reports?|shows?|takes?|stands|at)\b
    | \bof\ (?:the\ )?\w+\ (?:\w+\ ){1,2}are\ (?:done|finished|converted|migrated|left)\b
    | \b(?:fails?|broken|down|running)\b.{0,20}\bright\ now\b | \b(?:is|are)\ still\ \w+ing\b | \bi['’]?m\ mid\b
    | ^(?:i\ )?(?:left|leave|skip\w*|ignore|disabled?)\b.*\bfor\ (?:now|the\ moment)\b
    | \bnothing\ (?:is\ )?(?:pending|left\ to)\b""",
    re.IGNORECASE | re.VERBOSE,
)
# These make passing state only of a brief sentence that names no choice.
_IS_GOING_ON = re.compile(
    r"""\b(?:is|are|\w+['’](?:s|re))\ (?:still\ )?(?!\w*(?:thing|tring)\b)\w{3,}ing(?:\W*$|,|\ (?:now|again))
    | \b(?:atm|eta|right\ now|so\ far|currently|temporarily|haven['’]?t\ .*\ yet|next\ i['’]?ll)\b
    | \b(?:is|are|\w+['’](?:s|re))\ \w+\ today\W*$""",
    re.IGNORECASE | re.VERBOSE,
)
_MAX_BRIEF_WORDS = 6
_CHANGES = frozenset({Cue.MOVES, Cue.DROPS, Cue.DROPS_PREVIOUS})


def is_told_by(statement: Statement) -> bool:
    """Whether it tells how things stand at the moment: what is pushed, passes or runs, or is wanted just now."""
    text = statement.text
    if limits.is_for_the_occasion(text) and not statement.cues & {
        Cue.FROM_NOW_ON,
        Cue.DROPS,
        Cue.DROPS_PREVIOUS,
    }:
        return True
    if statement.cues & _LASTS:
        return False
    is_plain = statement.word_count <= _MAX_BRIEF_WORDS and not statement.cues & _CHANGES
    if is_plain and not statement.names & statement.tools and _IS_GOING_ON.search(text):
        return True
    return bool(
        _PASSING_STATE.search(text) or _OF_WORK_IN_FLIGHT.match(text) or _HAS_JUST_HAPPENED.search(text)
    )
