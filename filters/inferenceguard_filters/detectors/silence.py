"""Whether a prompt lets the model say nothing: "stay silent if all is well".

A wrong "yes" costs an empty answer that passes, and a canary then finds the replica. So it leans to yes.
"""

import functools
import re

from inferenceguard_filters.dialects.facts import Sketch

_SAY = "(?:say|output|return|respond|reply|answer|print|write|send|emit|produce|give)"
_ANSWER = "(?:response|reply|answer|output|message|text)"
_PHRASES = (
    r"(?:stay|remain|keep|be) (?:\w+ )?(?:silent|quiet)|silence (?:is|means)\b",
    rf"{_SAY}\w* (?:with )?(?:\w+ )?(?:nothing\b(?! (?:but|else|more|other|except|about))|no {_ANSWER}\b)",
    rf"(?:{_SAY}|with|otherwise|or)\b(?: \w+){{0,3}} (?:empty|blank)\b(?! (?:list|array|object|line|dict))",
    rf"(?:empty|blank) {_ANSWER}|leave (?:it|(?:the|your) {_ANSWER}) (?:empty|blank)",
    rf"{_SAY} (?:with )?(?:\"\"|'')(?![\"'])|no {_ANSWER} (?:is )?(?:needed|required|necessary)",
    r"(?:not|n['’]t|never|no need to|not need to|not have to) (?:reply|respond|answer)"
    r"(?= ?(?:[.,:;!)\n]|\Z|at all|if|unless|when|to (?:this|it|that|them|messages)))",
    rf"(?:not|n['’]t) {_SAY} anything(?! (?:but|else|other|except|about))",
    r"no (?:respondas|contestes|digas nada)|(?:guarda|en) silencio|(?:cadena|respuesta) vacía",
    r"não (?:responda|diga nada)|em silêncio|(?:string|resposta) vazia|non rispondere|stringa vuota|in silenzio",
    r"ne (?:répond\w*|di\w+) (?:rien|pas)|reste\w* silencieu|(?:chaîne|réponse) vide",
    r"antworte\w* (?:\w+ )?nichts?\b|\bschweig|bleib\w* (?:still|stumm)|leere\w? (?:antwort|string|zeichenkette)",
    r"не отвечай|молчи|ничего не (?:пиши|говори|выводи)|пуст\w+ (?:строк|ответ)",
    r"保持沉默|(?:不要|无需|不用|不必)(?:回复|回答|输出任何)|空字符串|(?:返回|输出|回复)空",
    r"何も(?:出力|返|答え|言わ)|(?:返信|応答|返答)(?:しない|不要)|空文字|빈 문자열|(?:응답|대답|답)하지 마|침묵",
)
_ALLOWS = re.compile("|".join(_PHRASES))
_BANS = re.compile(r"(?:\bnever|\bnot|n['’]t|\bavoid) (?:\w+ ){0,4}\Z")
"""What comes before a phrase that forbids it: "never return an empty string"."""
_BAN_CHARS = 48


@functools.lru_cache(maxsize=64)
def allows_silence(prompt: Sketch) -> bool:
    text = f"{prompt.instructions}\n{prompt.question}".lower()
    return any(not _is_banned(text, found.start()) for found in _ALLOWS.finditer(text))


def _is_banned(text: str, at: int) -> bool:
    clause = re.split(r"[.,;:\n]", text[max(0, at - _BAN_CHARS) : at])[-1]
    return _BANS.search(clause) is not None and not re.search(r"\b(?:if|when|unless)\b", clause)
