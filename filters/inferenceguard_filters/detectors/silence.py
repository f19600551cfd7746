"""Whether a prompt lets the model say nothing: "stay silent if all is well".

The words must be an order to the model. A wrong "yes" costs an empty answer that passes, and a canary then
finds the replica. So it leans to yes.
"""

import functools
import re

from inferenceguard_filters.detectors.orders import orders, without_code
from inferenceguard_filters.dialects.facts import Sketch

_SAY = r"\b(?:say|output|return|respond|reply|answer|print|write|send|emit|produce|give)"
_ANSWER = "(?:response|reply|answer|output|message|text)"
_WELCOME = "(?:fine|ok|good|valid|allowed|accept|permit|prefer|expected|correct|right|better|best)"
_PHRASES = (
    r"(?:stay|remain|keep|be) (?:\w+ )?(?:silent|quiet)|silence (?:is|means)\b",
    rf"{_SAY}\w* (?:with )?(?:\w+ )?(?:nothing\b(?! (?:but|else|more|other|except|about))|no {_ANSWER}\b)",
    rf"(?:{_SAY}\w*(?:[^.?!\n]{{0,120}} or)?|otherwise,?|else,?)(?: \w+){{0,3}} (?:empty|blank)\b"
    r"(?! (?:list|array|object|line|dict))",
    rf"(?:with (?:an? )?|[>→:] ?(?:an? )?)(?:empty|blank) {_ANSWER}\b",
    rf"(?:empty|blank) {_ANSWER}s? (?:if|when|unless|means|signals|indicates|(?:is|are) (?:\w+ )?{_WELCOME})",
    rf"(?:{_ANSWER} (?:should|must|may|can) be|(?:your|correct|right) {_ANSWER} is) (?:\w+ )?(?:empty|blank)",
    rf"(?:leave|keep) (?:it|(?:the|your) {_ANSWER}) (?:\w+ )?(?:empty|blank)",
    rf"(?<!  ){_SAY} (?:with )?(?:\"\"|'')(?![\"';])|no {_ANSWER} (?:is )?(?:needed|required|necessary|expected)",
    r"(?:not|n['’]t|dont|never|no need to|not need to|not have to) (?:reply|respond|answer)"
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


@functools.lru_cache(maxsize=64)
def allows_silence(prompt: Sketch) -> bool:
    return any(orders(_ALLOWS, without_code(f"{prompt.instructions}\n{prompt.question}".lower())))
