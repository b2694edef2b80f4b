"""Finds the tokens that services issue, by their prefixes and shapes."""

import re

from harness_protocol.known_secrets import REDACTED

_FORMATS = (
    r"gh[pousr]_[A-Za-z0-9]{20,}",  # GitHub
    r"github_pat_\w{20,}",
    r"gl(?:pat|dt|rt|ptt|cbt|oas|soat|agent|ft|imt)-[\w-]{20,}(?:\.[0-9a-z]{2}\.[0-9a-z]{9})?",  # GitLab
    r"sk-[\w-]{20,}",  # OpenAI, Anthropic, OpenRouter, DeepSeek and many others
    r"xai-[A-Za-z0-9]{20,}",
    r"gsk_[A-Za-z0-9]{20,}",  # Groq
    r"(?:pplx|csk)-[A-Za-z0-9]{32,}",  # Perplexity, Cerebras
    r"(?:nvapi|tvly)-[\w-]{24,}",  # NVIDIA, Tavily
    r"(?:r8|hf|fw|api_org)_[A-Za-z0-9]{24,}",  # Replicate, Hugging Face, Fireworks
    r"(?:pcsk|lsv2_pt|lsv2_sk|tgp_v1)_[\w-]{30,}",  # Pinecone, LangSmith, Together
    r"[sr]k_(?:live|test|prod)_[A-Za-z0-9]{16,}",  # Stripe, Clerk
    r"sk_[A-Za-z0-9]{32,}",  # ElevenLabs and others
    r"whsec_[A-Za-z0-9+/]{24,}={0,2}",
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}",  # AWS
    r"ABSK[A-Za-z0-9+/]{100,}={0,2}",
    r"AIza[\w-]{35,}",  # Google
    r"ya29\.(?:[a-z]\.)?[\w-]{20,}",
    r"GOCSPX-[\w-]{20,}",
    r"1//0[\w-]{40,}",
    r"[\w~.-]{3}\dQ~[\w~.-]{31,34}",  # Microsoft Entra
    r"(?:xox[abcdeoprs]|xapp)-[A-Za-z0-9-]{10,}",  # Slack
    r"(?<=hooks\.slack\.com/)(?:services|workflows|triggers)/[\w/]{30,}",
    r"(?<=/api/webhooks/)\d{17,20}/[\w-]{60,}",  # Discord
    r"[MNO][\w-]{23,25}\.[\w-]{6}\.[\w-]{27,38}(?![\w-])",
    r"(?:bot)?\d{8,10}:AA[\w-]{33}",  # Telegram
    r"npm_[A-Za-z0-9]{30,}",
    r"pypi-[\w-]{50,}",
    r"rubygems_[0-9a-f]{48}",
    r"dckr_(?:pat|oat)_[\w-]{24,}",  # Docker
    r"lin_(?:api|oauth)_[A-Za-z0-9]{30,}",  # Linear
    r"(?:ntn|secret)_[A-Za-z0-9]{40,}",  # Notion
    r"AT(?:AT|CT)T3[\w=-]{100,}",  # Atlassian
    r"figd_[\w-]{36,}",  # Figma
    r"pat[A-Za-z0-9]{14}\.[0-9a-f]{64}",  # Airtable
    r"SG\.[\w-]{20,100}\.[\w-]{40,}",  # SendGrid
    r"re_[A-Za-z0-9]{8}_[A-Za-z0-9]{24}",  # Resend
    r"xkeysib-[\w-]{64,}",  # Brevo
    r"SK[0-9a-f]{32}",  # Twilio
    r"shp(?:at|ca|pa|ss)_[0-9a-fA-F]{32}",  # Shopify
    r"sq0(?:atp|csp)-[\w-]{22,}",  # Square
    r"do[opr]_v1_[0-9a-f]{64}",  # DigitalOcean
    r"dapi[0-9a-f]{32}",  # Databricks
    r"(?:sbp|sb_secret)_[\w-]{24,}",  # Supabase
    r"pscale_(?:tkn|pw|oauth)_[\w-]{32,}",  # PlanetScale
    r"(?:nfp|vc[pkiar]|phx|npg|napi)_[A-Za-z0-9]{24,}",  # Netlify, Vercel, PostHog, Neon
    r"(?:fo1_|HRKU-)[\w-]{36,}",  # Fly, Heroku
    r"hv[sbr]\.[\w-]{24,}",  # Vault
    r"[A-Za-z0-9]{14}\.atlasv1\.[\w=-]{60,}",  # Terraform
    r"dp\.(?:pt|st|sa|ct)\.(?:[\w-]{1,35}\.)?[A-Za-z0-9]{40,}",  # Doppler
    r"pul-[0-9a-f]{40}",  # Pulumi
    r"ops_eyJ[\w+/-]{100,}={0,2}",  # 1Password
    r"tskey-[\w-]{24,}",  # Tailscale
    r"(?:glsa|glc|sntry[su])_[\w+/=]{32,}",  # Grafana, Sentry
    r"(?:PMAK|NRAK)-[A-Za-z0-9-]{27,}",  # Postman, New Relic
    r"(?:sq[apu]|bkua)_[0-9a-f]{40}",  # Sonar, Buildkite
    r"CCIPAT_\w{40,}",  # CircleCI
    r"AGE-SECRET-KEY-1[0-9A-Z]{58}",
    r"(?<!-)eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,}",  # JSON Web Tokens
)
# A token may follow an escape or a colour code, whose last letter would otherwise count as a word's.
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=\d[mK])|(?<=\[[mK])|(?<=%3D)|(?<=%20))"
_TOKEN = re.compile(rf"{_WORD_START}(?:{'|'.join(_FORMATS)})", re.ASCII)
# The formats are tried only in such a run of characters, which most text does not have.
_SHORTEST_CHARS = 15
_LONG_WORD = re.compile(rf"[\w.+/=:~-]{{{_SHORTEST_CHARS},}}", re.ASCII)
# Every token has a digit, or a long run of letters. Most long identifiers have neither.
_COULD_HOLD_ONE = re.compile(r"\d|[A-Za-z]{16}", re.ASCII)
_NAME_OF_WORDS = re.compile(r"[a-z0-9]{1,10}(?:[-_.](?:[A-Za-z][a-z]{0,14}\d{0,2}|\d{1,8})){2,}", re.ASCII)


def mask(text: str) -> str:
    """Replace each token. A name that merely starts like one, such as `sk-admin-settings-page`, stays."""
    if max(map(len, text.split()), default=0) < _SHORTEST_CHARS:
        return text
    pieces = []
    position = 0
    for word in _LONG_WORD.finditer(text):
        if not _COULD_HOLD_ONE.search(word[0]):
            continue
        for token in _TOKEN.finditer(text, word.start(), word.end()):
            if not _NAME_OF_WORDS.fullmatch(token[0]) or token[0].startswith("xox"):
                pieces += [text[position : token.start()], REDACTED]
                position = token.end()
    return "".join(pieces) + text[position:]
