"""Turns a chat into a prompt's text by an engine's rules, and says where the result is in doubt."""

from inferenceguard_filters.counting.templates import Template, render
from inferenceguard_filters.counting.vocabulary import Vocabulary
from inferenceguard_filters.dialects.request import Chat
from inferenceguard_filters.engines import Profile
from inferenceguard_filters.engines.conversation import Conversation, brings_template, media_in


class Renderer:
    def __init__(self, vocabulary: Vocabulary, template: str | None, profile: Profile, model_type: str | None) -> None:
        """Raises jinja2.TemplateSyntaxError."""
        self.special_tokens = vocabulary.special_tokens
        self._profile, self._adds_bos = profile, vocabulary.adds_bos
        texts = {"default": template} if template else vocabulary.templates
        self.templates = {name: Template(text, profile.bare_jinja) for name, text in texts.items()}
        self.doubt = self._standing_doubt((model_type or "", vocabulary.model_type))
        """Why no chat is counted exactly. Empty if some are."""

    def prepare(self, chat: Chat) -> tuple[Template, Conversation]:
        """It may raise anything on a malformed request."""
        template = self.templates[self._profile.template_name(chat.body, list(self.templates))]
        conversation = self._profile.conversation(chat, template)
        conversation.doubt = self.doubt or conversation.doubt or self._doubt(chat, template)
        return template, conversation

    def render(self, template: Template, conversation: Conversation) -> str:
        try:
            text = render(template.compiled, conversation, self.special_tokens)
        except Exception:
            if not (self._profile.tries_bare_tools and conversation.tools):
                raise
            conversation.tools = [tool["function"] for tool in conversation.tools]
            text = render(template.compiled, conversation, self.special_tokens)
        return self._profile.with_bos(text, self.special_tokens.get("bos_token", ""), self._adds_bos)

    def _standing_doubt(self, model_types: tuple[str, str]) -> str:
        if not self._profile.uses_chat_template:
            return f"{self._profile.engine} renders chats with templates of its own"
        if own := next((kind for kind in model_types if kind.startswith(self._profile.own_renderers)), None):
            return f"engines render {own} models without their chat template"
        return "" if self.templates else "the tokenizer has no chat template"

    def _doubt(self, chat: Chat, template: Template) -> str:
        if not chat.complete:
            return "the engine adds stored or converted input"
        if media_in(chat.body):
            return "the engine decides how many tokens media take"
        if brings_template(chat.body):
            return "the request brings its own template, which is never rendered here"
        return self._profile.doubt(chat, template)
